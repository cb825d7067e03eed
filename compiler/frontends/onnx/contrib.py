"""The inputs of the ops for which ONNX has no schema: ONNX Runtime's own, and withdrawn ones."""

from __future__ import annotations

from onnx.defs import OpSchema

_FLOATS = ["float16", "bfloat16", "float", "double"]
_INTEGERS = ["int32", "int64"]
_BYTES = ["uint8", "int8"]
_LEVELS = [*_BYTES, "uint16", "int16", "uint4", "int4"]
_NUMBERS = [*_FLOATS, *_INTEGERS, *_BYTES, "int16", "uint16", "uint32", "uint64"]
# A name that starts with a capital is one type in a node. Any other may differ from input to input.
_TYPES = {
    "T": _FLOATS,
    "float": _FLOATS,
    "int": _INTEGERS,
    "int64": ["int64"],
    "short": ["int16", "uint16"],
    "Any": [*_NUMBERS, "bool", "string"],
    "Number": [*_NUMBERS, "bool"],
    "Bound": ["float", "double", "int16", *_INTEGERS],
    "key": [*_INTEGERS, "uint32", "uint64", "float", "double", "string"],
    "uint8": ["uint8"],
    "level": [*_FLOATS, "uint8", "int8", "float8e4m3fn"],
    "scale": [*_FLOATS, "float8e8m0", "float8e4m3fn"],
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
    "CausalConvWithState": "input:T weight:T bias?:T past_state?:T",
    "CDist": "A:T B:T",
    "ConvTransposeWithDynamicPads": "X:T W:T Pads?:int64 B?:T",
    "CropAndResize": "X:T rois:T batch_indices:int32 crop_size:int32",
    "DequantizeLinear": "x:Level x_scale:float x_zero_point?:Level",
    "DynamicQuantizeLSTM": "X:float32 W:W R:W B?:float32 sequence_lens?:int32 initial_h?:float32 "
    "initial_c?:float32 P?:float32 W_scale:float32 W_zero_point:W R_scale:float32 R_zero_point:W",
    "DynamicQuantizeMatMul": "A:float32 B:W b_scale:float32 b_zero_point?:W bias?:float32",
    "EmbedLayerNormalization": "input_ids:int segment_ids?:int word_embedding:T "
    "position_embedding:float segment_embedding?:float gamma:float beta:float mask?:int "
    "position_ids?:int",
    "ExpandDims": "X:Any axis:int32",
    "FastGelu": "X:T bias?:float",
    "FusedConv": "X:T W:T B?:T Z?:T",
    "FusedGemm": "A:T B:T C?:T",
    "FusedMatMul": "A:T B:T",
    "GatedAdd": "X:T Y:T gate:T gate_weight?:T",
    "GatedRMSNorm": "X:T scale:T gate:T",
    "GatherBlockQuantized": "data:Block indices:int scales:T zero_points?:Block",
    "GatherND": "data:Any indices:int",
    "Gelu": "X:T",
    "GridSample": "X:T Grid:T",
    "GroupQueryAttention": "query:T key?:T value?:T past_key?:level past_value?:level "
    "seqlens_k:int total_sequence_length:int cos_cache?:float sin_cache?:float position_ids?:int "
    "attention_bias?:float head_sink?:float k_scale?:float v_scale?:float q_norm_weight?:float "
    "k_norm_weight?:float query_seqlens?:int",
    "Inverse": "X:T",
    "LayerNormalization": "X:float Scale:T B?:float",
    "LinearAttentionGate": "a:T dt_bias:float32 decay_scale:float32 b?:T",
    "MatMulBnb4": "A:T B:uint8 absmax:float",
    "MatMulInteger16": "A:short B:short",
    "MatMulIntegerToFloat": "A:Q B:W a_scale:T b_scale:T a_zero_point?:Q b_zero_point?:W bias?:T",
    "MatMulNBits": "A:T B:uint8 scales:float zero_points?:level g_idx?:int bias?:float",
    "MoE": "input:T router_probs:T fc1_experts_weights:T fc1_experts_bias?:T "
    "fc2_experts_weights:T fc2_experts_bias?:T fc3_experts_weights?:T fc3_experts_bias?:T",
    "MultiHeadAttention": "query:T key?:T value?:T bias?:float key_padding_mask?:int "
    "attention_bias?:float past_key?:T past_value?:T past_sequence_length?:int "
    "cache_indirection?:int",
    "MurmurHash3": "X:key",
    "NhwcMaxPool": "x:Q",
    "Pad": "data:T pads:int64 value?:T",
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
    "QMoE": "input:T router_probs:T fc1_experts_weights:uint8 fc1_scales?:scale "
    "fc1_experts_bias?:T fc2_experts_weights:uint8 fc2_scales?:scale fc2_experts_bias?:T "
    "fc3_experts_weights?:uint8 fc3_scales?:scale fc3_experts_bias?:T fc1_zero_points?:uint8 "
    "fc2_zero_points?:uint8 fc3_zero_points?:uint8 router_weights?:T fc1_global_scale?:float "
    "fc2_global_scale?:float fc1_act_scale?:float fc2_act_scale?:float "
    "fc1_act_block_scale?:float fc2_act_block_scale?:float",
    "QuantizeLinear": "x:T y_scale:T y_zero_point?:narrow_level",
    "QuickGelu": "X:T",
    "Range": "start:Bound limit:Bound delta?:Bound",
    "RotaryEmbedding": "input:T position_ids:int cos_cache:float sin_cache:float",
    "SimplifiedLayerNormalization": "X:float scale:T",
    "SkipLayerNormalization": "input:T skip:float gamma:float beta?:float bias?:float",
    "SkipSimplifiedLayerNormalization": "input:T skip:float gamma:float bias?:float",
    "Tokenizer": "X:string",
    "TransposeMatMul": "A:T B:T",
    "Trilu": "X:Number k?:int64",
    "UnfoldTensor": "input:Any",
    "Unique": "x:Number",
}
_IN_DEFAULT_DOMAIN = {
    "Affine": "X:T",
    "ConstantFill": "input?:Number",
    "Crop": "input:T",
    "DynamicSlice": "data:Any starts:int ends:int axes?:int",
    "ImageScaler": "input:T",
    "LayerNormalization": _INPUTS["LayerNormalization"],
    "MeanVarianceNormalization": "input:T",
    "MemcpyFromHost": "X:Any",
    "MemcpyToHost": "X:Any",
    "ParametricSoftplus": "X:T",
    "Scale": "input:T",
    "ScaledTanh": "input:T",
    "SimplifiedLayerNormalization": _INPUTS["SimplifiedLayerNormalization"],
}
_DOMAINS = {"": _IN_DEFAULT_DOMAIN, "com.microsoft": _INPUTS}
# A parameter named `opset` would receive the model's opset, unless the schema claims the name.
_REQUIRED_INTEGERS = {"QLinearSoftmax": ["opset"]}


def schema(domain: str, op_type: str) -> OpSchema | None:
    """A schema of the op's inputs. The binding's parameters say what most attributes are."""
    if not (entries := _DOMAINS.get(domain, {}).get(op_type)):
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
        for name, kind in (entry.split(":") for entry in entries.split())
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
