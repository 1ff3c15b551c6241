"""What a program may assign or define, and dnn would never read: by class, with what to write."""

NEW = "Make a new one with that argument."
_BUILT = "It is read once, in `build`. Make a new layer with that argument."
_COMPILE = "Pass it to `compile`, which may be called again at any time."

ASSIGNED = {
    "Layer": [
        ("training", "Pass `training` in the call."),
        ("requires_grad", "Set `trainable`."),
        (
            "weights variables trainable_weights trainable_variables non_trainable_weights "
            "non_trainable_variables",
            "Make weights with `add_weight`, keep them under another name, and set `trainable`.",
        ),
        ("losses", "Call `add_loss` in `call`, or keep your own list under another name."),
        ("dtype dtype_policy compute_dtype variable_dtype", NEW),
    ],
    "Model": [
        ("loss loss_weights weighted_metrics", _COMPILE),
        ("metrics", f"{_COMPILE} A `Metric` in any other attribute is listed by itself."),
        ("layers", "Use `add`, `insert`, `remove` or `pop` of a Sequential, or another name."),
        ("inputs outputs", "Make a new `Model(inputs, outputs)`, or use another name."),
        ("train_function test_function predict_function", "Override `train_step` or its like."),
    ],
    "Dropout": [("p keep_prob", "Write `rate`, the share that is dropped.")],
    "_SpatialDropout": [("data_format", NEW)],
    "ActivityRegularization": [("l1 l2", "Assign `activity_regularizer`.")],
    "Attention": [("dropout", NEW)],
    "MultiHeadAttention": [
        ("dropout num_heads key_dim value_dim head_dim num_query_heads num_key_value_heads", NEW)
    ],
    "VocabularyLayer": [
        ("invert num_oov_indices output_mode mask_token oov_token pad_to_max_tokens", NEW),
        ("vocabulary", "Call `set_vocabulary`."),
    ],
    "RandomWarp": [("height_factor width_factor", NEW)],
    "Optimizer": [
        ("lr", "Write `learning_rate`."),
        ("decay", "Give `learning_rate` a schedule such as `InverseTimeDecay`, or `weight_decay`."),
        ("iterations", "Write `iterations.assign(count)`."),
        ("loss_scale_factor", "dnn has no loss scaling."),
    ],
    **{x: [("momentum", "Write `beta_1`.")] for x in ("Adam", "Adamax", "Lamb", "Lion", "Nadam")},
    "MeanMetricWrapper": [
        ("axis from_logits from_sorted_ids ignore_class k label_smoothing threshold", NEW)
    ],
    "Confusion": [
        ("thresholds num_thresholds from_logits multi_label num_labels top_k", NEW),
        ("precision recall sensitivity specificity", NEW),
    ],
    "ModelCheckpoint": [("save_freq", NEW)],
    "BackupAndRestore": [("save_freq backup_dir", NEW)],
    "TensorBoard": [("update_freq", NEW)],
    "CSVLogger": [("separator", "Write `sep`.")],
    "Param": [("overwrite_with_gradient", "Call `assign` with the gradient in your own step.")],
}

ASSIGNED_UNLESS_SUBCLASSED = {"Model": [("lr learning_rate", "Write `optimizer.learning_rate`.")]}

ASSIGNED_AFTER_BUILD = {
    "Layer": [
        (
            """
            units filters kernel_size depth_multiplier input_dim output_dim shared_axes bias_axes
            equation use_bias use_scale use_gate unit_forget_bias reset_after score_mode
            attention_axes center renorm
            """,
            _BUILT,
        ),
    ],
    "Standardizer": [("axis scale", _BUILT)],
    "SlidingLayer": [("groups data_format", _BUILT)],
    "Optimizer": [("initial_accumulator_value", "Set it before the first step.")],
}

RULES = {
    "initializer": "Write `weight.assign(initializer(weight.shape))`.",
    "regularizer": "Set it on the weight, as in `layer.kernel.regularizer = ...`.",
    "constraint": "Set it on the weight, as in `layer.kernel.constraint = ...`.",
}
"""The endings of the settings that a layer hands to its weights in `build`."""

HOOKS = {
    "Metric": [("reset_states", "reset_state")],
    "Optimizer": [
        ("get_updates _resource_apply_dense _resource_apply_sparse _update_step", "update_step"),
        ("_create_slots", "build"),
        ("get_gradients _transform_gradients _aggregate_gradients aggregate_gradients", "apply"),
    ],
    "Model": [
        ("make_train_function", "train_step"),
        ("make_test_function", "test_step"),
        ("make_predict_function", "predict_step"),
    ],
    "Callback": [
        ("on_train_start on_fit_begin on_fit_start on_training_begin", "on_train_begin"),
        ("on_fit_end on_training_end", "on_train_end"),
        ("on_epoch_start on_train_epoch_begin on_train_epoch_start", "on_epoch_begin"),
        ("on_train_epoch_end on_validation_epoch_end", "on_epoch_end"),
        ("on_batch_start on_train_batch_start", "on_train_batch_begin"),
        ("on_validation_begin on_validation_start on_test_start", "on_test_begin"),
        ("on_validation_end on_test_epoch_end", "on_test_end"),
        ("on_validation_batch_begin", "on_test_batch_begin"),
        ("on_validation_batch_end", "on_test_batch_end"),
    ],
}
"""Methods of older versions of Keras and of other libraries, with the one that dnn calls."""
