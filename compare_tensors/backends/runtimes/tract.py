"""tract. Settings: `runtime` (metal, cuda) and `transform` (f32_to_f16)."""

from typing import Any

import tract

from compare_tensors.backends.runtimes.driver import Driver, Job, Settings, with_fixed_inputs


class Tract(Driver):
    version = tract.version()

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.check_settings(("runtime", "transform"))

    def run(self, job: Job) -> dict[str, Any]:
        loaded = tract.onnx().load(with_fixed_inputs(job))
        feeds = [job.feeds[loaded.input_name(at)] for at in range(loaded.input_count())]
        model = loaded.into_model()
        if "transform" in self.settings:
            model.transform(self.settings["transform"])
            halved = [str(fact).lower().endswith("f16") for fact in model.input_facts()]
            feeds = [values.astype("f2") if is_half else values for values, is_half in zip(feeds, halved, strict=True)]
        if "runtime" in self.settings:
            runnable = tract.runtime_for_name(self.settings["runtime"]).prepare(model)
        else:
            runnable = model.into_runnable()
        return dict(zip(job.outputs, map(_array, runnable.run(feeds)), strict=True))


def _array(tensor: Any) -> Any:
    """Lengths, and int64 values that it takes for lengths, are of a type that numpy lacks."""
    try:
        return tensor.to_numpy()
    except (tract.TractError, ValueError):
        try:
            return tensor.convert_to(tract.DatumType.I64).to_numpy()
        except tract.TractError:
            return None
