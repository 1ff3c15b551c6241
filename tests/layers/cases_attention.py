from tests.layers.case import case

SCORES = {"return_attention_scores": True}
CAUSAL = {"use_causal_mask": True}

# fmt: off
CASES = [
    case("BatchNormalization", (None, 17), "batch_norm"),
    case("BatchNormalization", (1, 3), "batch_norm", epsilon=0.1),
    case("BatchNormalization", (1, 3, 5, 3), "batch_norm", momentum=0.5, center=False,
         gamma_regularizer="l2"),
    case("BatchNormalization", (3, None, 1), "batch_norm", axis=2, scale=False),
    case("BatchNormalization", (5, 3), "batch_norm", center=False, scale=False),
    case("BatchNormalization", (5, 3), "batch_norm", trainable=False),
    case("BatchNormalization", (2, 3, 4, 5), None, axis=1, momentum=0.7),
    # Only where the limits bind are the corrections constants to finite differences too.
    case("BatchNormalization", (5, 3), "batch_norm", renorm=True, renorm_momentum=0.5,
         renorm_clipping={"rmin": 1.2, "rmax": 1.2, "dmax": 0}),
    case("LayerNormalization", (2, 3, 2), "layer_norm", axis=(2, 1), center=False,
         gamma_regularizer="l2"),
    case("LayerNormalization", (2, 3, None), None, axis=1, scale=False, epsilon=0.1),
    case("LayerNormalization", (None, None, 5), "layer_norm"),
    case("GroupNormalization", (2, 3, 2, 2), "layer_norm", groups=-1, axis=1, center=False,
         epsilon=0.1),
    case("GroupNormalization", (None, None, 6), None, groups=2, beta_regularizer="l1"),
    case("RMSNormalization", (None, 2, 3), "layer_norm", axis=(1, 2), epsilon=0.1,
         ).given(like_keras=False),
    case("UnitNormalization", (2, None, 3), None, axis=(1, 2)),
    case("Attention", [(2, 3, 2), (2, 4, 2)], None, score_mode="concat", use_scale=True),
    case("Attention", [(None, 3, 2), (None, 4, 3), (None, 4, 2)], None, use_scale=True,
         ).given(keywords=SCORES | CAUSAL),
    case("AdditiveAttention", [(2, None, 3), (2, None, 3)], None),
    case("MultiHeadAttention", [(None, 3, 3), (None, 3, 2), (None, 3, 1)], "dense", num_heads=2,
         key_dim=2, value_dim=1, kernel_regularizer="l2", bias_regularizer="l1",
         output_shape=(1, 2)).given(spread=True, keywords=SCORES | CAUSAL),
    case("MultiHeadAttention", [(2, 3, 3), (2, 4, 2)], "dense", num_heads=2, key_dim=2,
         ).given(spread=True, keywords=CAUSAL),
    case("GroupedQueryAttention", [(2, 3, 2), (2, 4, 2)], "dense", head_dim=2, num_query_heads=4,
         num_key_value_heads=2, sliding_window=2, use_gate=True, use_bias=False,
         ).given(spread=True, keywords=SCORES),
]
# fmt: on
