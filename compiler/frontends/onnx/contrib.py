"""The inputs of ONNX Runtime's own ops, for which ONNX has no schema."""

from __future__ import annotations

from onnx.defs import OpSchema

_FLOATS = ["float16", "bfloat16", "float", "double"]
_INTEGERS = ["int32", "int64"]
# The inputs of type T have one type. Any other may differ from input to input.
_TYPES = {
    "T": _FLOATS,
    "float": _FLOATS,
    "int": _INTEGERS,
    "uint8": ["uint8"],
    "level": [*_FLOATS, "uint8", "int8", "float8e4m3fn"],
}
# Each input as name:type. A question mark after the name makes it optional.
_INPUTS = {
    "Attention": "input:T weights:T bias?:float mask_index?:int past?:T attention_bias?:float "
    "past_sequence_length?:int",
    "BiasGelu": "A:T B?:float",
    "EmbedLayerNormalization": "input_ids:int segment_ids?:int word_embedding:T "
    "position_embedding:float segment_embedding?:float gamma:float beta:float mask?:int "
    "position_ids?:int",
    "FastGelu": "X:T bias?:float",
    "FusedMatMul": "A:T B:T",
    "Gelu": "X:T",
    "GroupQueryAttention": "query:T key?:T value?:T past_key?:level past_value?:level "
    "seqlens_k:int total_sequence_length:int cos_cache?:float sin_cache?:float position_ids?:int "
    "attention_bias?:float head_sink?:float k_scale?:float v_scale?:float q_norm_weight?:float "
    "k_norm_weight?:float query_seqlens?:int",
    "LayerNormalization": "X:float Scale:T B?:float",
    "MatMulNBits": "A:T B:uint8 scales:float zero_points?:level g_idx?:int bias?:float",
    "MultiHeadAttention": "query:T key?:T value?:T bias?:float key_padding_mask?:int "
    "attention_bias?:float past_key?:T past_value?:T past_sequence_length?:int "
    "cache_indirection?:int",
    "QuickGelu": "X:T",
    "RotaryEmbedding": "input:T position_ids:int cos_cache:float sin_cache:float",
    "SimplifiedLayerNormalization": "X:float scale:T",
    "SkipLayerNormalization": "input:T skip:float gamma:float beta?:float bias?:float",
    "SkipSimplifiedLayerNormalization": "input:T skip:float gamma:float bias?:float",
}
_IN_DEFAULT_DOMAIN = ("LayerNormalization", "SimplifiedLayerNormalization")


def schema(domain: str, op_type: str) -> OpSchema | None:
    """A schema of the op's inputs only. The binding's parameters say what the attributes are."""
    is_contrib = domain == "com.microsoft" or (not domain and op_type in _IN_DEFAULT_DOMAIN)
    if not is_contrib or op_type not in _INPUTS:
        return None
    options = OpSchema.FormalParameterOption
    inputs = [
        OpSchema.FormalParameter(
            name.removesuffix("?"),
            f"any {kind}",
            param_option=options.Optional if name.endswith("?") else options.Single,
            is_homogeneous=kind == "T",
        )
        for name, kind in (entry.split(":") for entry in _INPUTS[op_type].split())
    ]
    outputs = [OpSchema.FormalParameter("outputs", "any T", param_option=options.Variadic)]
    types = [(f"any {kind}", [f"tensor({t})" for t in of], "") for kind, of in _TYPES.items()]
    return OpSchema(op_type, domain, 1, inputs=inputs, outputs=outputs, type_constraints=types)
