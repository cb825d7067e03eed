"""The inputs of ONNX Runtime's own ops, for which ONNX has no schema."""

from __future__ import annotations

from onnx.defs import OpSchema

_FLOATS = ["float16", "bfloat16", "float", "double"]
_INTEGERS = ["int32", "int64"]
_BYTES = ["uint8", "int8"]
_LEVELS = [*_BYTES, "uint16", "int16", "uint4", "int4"]
# A name that starts with a capital is one type in a node. Any other may differ from input to input.
_TYPES = {
    "T": _FLOATS,
    "float": _FLOATS,
    "int": _INTEGERS,
    "uint8": ["uint8"],
    "level": [*_FLOATS, "uint8", "int8", "float8e4m3fn"],
    "bool": ["bool"],
    "string": ["string"],
    "int32": ["int32"],
    "float32": ["float"],
    "byte": _BYTES,
    "byte_or_scale": [*_BYTES, "float"],
    "Q": _BYTES,
    "W": _BYTES,
    "Level": [*_LEVELS, "int32"],
    "narrow_level": _LEVELS,
    "Block": ["uint8", "uint4", "int4", "float8e4m3fn", "float8e5m2", "float4e2m1"],
}
_UNARY = "X:Q X_scale:float32 X_zero_point?:Q Y_scale:float32 Y_zero_point?:Q"
_BINARY = (
    "A:Q A_scale:float32 A_zero_point?:Q B:Q B_scale:float32 B_zero_point?:Q C_scale:float32 "
    "C_zero_point?:Q"
)
# Each input as name:type. A question mark after the name makes it optional, and a star repeats it.
_INPUTS = {
    "Attention": "input:T weights:T bias?:float mask_index?:int past?:T attention_bias?:float "
    "past_sequence_length?:int",
    "BiasGelu": "A:T B?:float",
    "DequantizeLinear": "x:Level x_scale:float x_zero_point?:Level",
    "DynamicQuantizeLSTM": "X:float32 W:W R:W B?:float32 sequence_lens?:int32 initial_h?:float32 "
    "initial_c?:float32 P?:float32 W_scale:float32 W_zero_point:W R_scale:float32 R_zero_point:W",
    "DynamicQuantizeMatMul": "A:float32 B:W b_scale:float32 b_zero_point?:W bias?:float32",
    "EmbedLayerNormalization": "input_ids:int segment_ids?:int word_embedding:T "
    "position_embedding:float segment_embedding?:float gamma:float beta:float mask?:int "
    "position_ids?:int",
    "FastGelu": "X:T bias?:float",
    "FusedMatMul": "A:T B:T",
    "GatherBlockQuantized": "data:Block indices:int scales:T zero_points?:Block",
    "Gelu": "X:T",
    "GroupQueryAttention": "query:T key?:T value?:T past_key?:level past_value?:level "
    "seqlens_k:int total_sequence_length:int cos_cache?:float sin_cache?:float position_ids?:int "
    "attention_bias?:float head_sink?:float k_scale?:float v_scale?:float q_norm_weight?:float "
    "k_norm_weight?:float query_seqlens?:int",
    "LayerNormalization": "X:float Scale:T B?:float",
    "MatMulBnb4": "A:T B:uint8 absmax:float",
    "MatMulIntegerToFloat": "A:Q B:W a_scale:T b_scale:T a_zero_point?:Q b_zero_point?:W bias?:T",
    "MatMulNBits": "A:T B:uint8 scales:float zero_points?:level g_idx?:int bias?:float",
    "MoE": "input:T router_probs:T fc1_experts_weights:T fc1_experts_bias?:T "
    "fc2_experts_weights:T fc2_experts_bias?:T fc3_experts_weights?:T fc3_experts_bias?:T",
    "MultiHeadAttention": "query:T key?:T value?:T bias?:float key_padding_mask?:int "
    "attention_bias?:float past_key?:T past_value?:T past_sequence_length?:int "
    "cache_indirection?:int",
    "NhwcMaxPool": "x:Q",
    "QAttention": "input:Q weight:W bias:T input_scale:T weight_scale:T mask_index?:int "
    "input_zero_point?:Q weight_zero_point?:W past?:T",
    "QEmbedLayerNormalization": "input_ids:int segment_ids?:int word_embedding:W "
    "position_embedding:W segment_embedding?:W gamma:W beta:W mask?:int "
    "word_embedding_scale:float32 position_embedding_scale:float32 "
    "segment_embedding_scale?:float32 gamma_scale:float32 beta_scale:float32 "
    "word_embedding_zero_point:W position_embedding_zero_point:W segment_embedding_zero_point?:W "
    "gamma_zero_point:W beta_zero_point:W",
    "QGemm": "A:Q a_scale:float32 a_zero_point:Q B:W b_scale:float32 b_zero_point:W C?:int32 "
    "y_scale?:float32 y_zero_point?:byte",
    "QLinearAdd": _BINARY,
    "QLinearAveragePool": _UNARY,
    "QLinearConcat": "Y_scale:float32 Y_zero_point:Q inputs*:byte_or_scale",
    "QLinearConv": "x:Q x_scale:float32 x_zero_point:Q w:W w_scale:float32 w_zero_point:W "
    "y_scale:float32 y_zero_point:byte B?:int32",
    "QLinearGlobalAveragePool": _UNARY,
    "QLinearLeakyRelu": _UNARY,
    "QLinearMul": _BINARY,
    "QLinearReduceMean": _UNARY,
    "QLinearSigmoid": _UNARY,
    "QLinearSoftmax": _UNARY,
    "QLinearWhere": "condition:bool X:Q x_scale:float32 x_zero_point:Q Y:Q y_scale:float32 "
    "y_zero_point:Q z_scale:float32 z_zero_point:Q",
    "QMoE": "input:T router_probs:T fc1_experts_weights:uint8 fc1_scales?:float "
    "fc1_experts_bias?:T fc2_experts_weights:uint8 fc2_scales?:float fc2_experts_bias?:T "
    "fc3_experts_weights?:uint8 fc3_scales?:float fc3_experts_bias?:T fc1_zero_points?:uint8 "
    "fc2_zero_points?:uint8 fc3_zero_points?:uint8 router_weights?:T fc1_global_scale?:float "
    "fc2_global_scale?:float fc1_act_scale?:float fc2_act_scale?:float "
    "fc1_act_block_scale?:float fc2_act_block_scale?:float",
    "QuantizeLinear": "x:T y_scale:T y_zero_point?:narrow_level",
    "QuickGelu": "X:T",
    "RotaryEmbedding": "input:T position_ids:int cos_cache:float sin_cache:float",
    "SimplifiedLayerNormalization": "X:float scale:T",
    "SkipLayerNormalization": "input:T skip:float gamma:float beta?:float bias?:float",
    "SkipSimplifiedLayerNormalization": "input:T skip:float gamma:float bias?:float",
    "Tokenizer": "X:string",
}
# A parameter named `opset` would receive the model's opset, unless the schema claims the name.
_REQUIRED_INTEGERS = {"QLinearSoftmax": ["opset"]}
_IN_DEFAULT_DOMAIN = ("LayerNormalization", "SimplifiedLayerNormalization")


def schema(domain: str, op_type: str) -> OpSchema | None:
    """A schema of the op's inputs. The binding's parameters say what most attributes are."""
    is_contrib = domain == "com.microsoft" or (not domain and op_type in _IN_DEFAULT_DOMAIN)
    if not is_contrib or op_type not in _INPUTS:
        return None
    options = OpSchema.FormalParameterOption
    marks = {"?": options.Optional, "*": options.Variadic}
    inputs = [
        OpSchema.FormalParameter(
            name.rstrip("?*"),
            f"any {kind}",
            param_option=marks.get(name[-1], options.Single),
            is_homogeneous=kind[0].isupper(),
        )
        for name, kind in (entry.split(":") for entry in _INPUTS[op_type].split())
    ]
    outputs = [OpSchema.FormalParameter("outputs", "any T", param_option=options.Variadic)]
    types = [(f"any {kind}", [f"tensor({t})" for t in of], "") for kind, of in _TYPES.items()]
    attributes = [
        OpSchema.Attribute(name, OpSchema.AttrType.INT)
        for name in _REQUIRED_INTEGERS.get(op_type, [])
    ]
    return OpSchema(
        op_type,
        domain,
        1,
        inputs=inputs,
        outputs=outputs,
        type_constraints=types,
        attributes=attributes,
    )
