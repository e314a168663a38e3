"""`tf.saved_model`: loading and saving models."""

from typing import TYPE_CHECKING

from tinflow import _namespace

DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
SERVING = "serve"

if TYPE_CHECKING:
    from tinflow_runtime.formats.saved_model.loading import contains_saved_model as contains_saved_model
    from tinflow_runtime.formats.saved_model.loading import load as load
    from tinflow_runtime.formats.saved_model.saving import save as save
else:
    __getattr__ = _namespace.fallback(
        globals(),
        contains_saved_model="tinflow_runtime.formats.saved_model.loading:contains_saved_model",
        load="tinflow_runtime.formats.saved_model.loading:load",
        save="tinflow_runtime.formats.saved_model.saving:save",
    )
