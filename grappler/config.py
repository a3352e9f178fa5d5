"""Options, and TensorFlow's RewriterConfig, to a Plan of passes."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from grappler import protos
from grappler.errors import InputError
from grappler.formats import detection, text
from grappler.formats.mapped import MappedFile
from grappler.graph.names import suggest
from grappler.options import Options
from grappler.passes.base.context import Settings
from grappler.pipeline import MAX_ROUNDS, OFF_BY_DEFAULT, PASS_NAMES, Plan
from grappler.schema.messages import Message, convert

_DEFAULT, _ON, _OFF, _AGGRESSIVE = range(4)
_NHWC_TO_NCHW = 2
_TENSORFLOW_ROUNDS, _TENSORFLOW_MIN_NODES = 2, 4

_TOGGLES = {
    "function": "function_optimization",
    "debug_stripper": "debug_stripper",
    "loop": "loop_optimization",
    "dependency": "dependency_optimization",
    "constfold": "constant_folding",
    "shape": "shape_optimization",
    "common_subgraph_elimination": "common_subgraph_elimination",
    "arithmetic": "arithmetic_optimization",
    "fold_batch_norms": "constant_folding",
    "layout": "layout_optimizer",
}
# TensorFlow's passes that we lack, with their toggles.
_LACKING = {
    "remap": "remapping",
    "memory": None,
    "autoparallel": None,
    "tfg_optimizer": None,
    "implementation_selector": "implementation_selector",
    "pin_to_host": "pin_to_host_optimization",
    "scoped_allocator": "scoped_allocator_optimization",
    **{
        f"auto_mixed_precision{kind}": f"auto_mixed_precision{kind}"
        for kind in ("", "_cpu", "_mkl", "_onednn_bfloat16")
    },
}


def make_plan(options: Options, notes: list[str]) -> Plan:
    _check_names([*(options.passes or ()), *options.skip])
    if options.config is not None and options.passes is not None:
        raise InputError("give either passes or a config, not both")
    if options.config is not None:
        plan = _plan_of_config(_rewriter_config(options.config, notes), notes)
    elif options.passes is not None:
        plan = Plan(options.passes, max_rounds=1)
    else:
        plan = Plan(tuple([name for name in PASS_NAMES if name not in OFF_BY_DEFAULT]))
    passes = [name for name in plan.passes if name not in options.skip]
    if options.layout and "layout" not in passes:
        passes.append("layout")
    settings = Settings(
        aggressive=frozenset(PASS_NAMES) if options.aggressive else plan.settings.aggressive,
        erase_noinline=options.erase_noinline or plan.settings.erase_noinline,
        layout=options.layout or plan.settings.layout,
        one_device=options.freeze,
    )
    return replace(plan, passes=tuple(passes), settings=settings)


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in PASS_NAMES:
            raise InputError(
                f"unknown pass {name!r}" + (suggest(name, PASS_NAMES) or f"; choose from {', '.join(PASS_NAMES)}")
            )


def _rewriter_config(config: Any, notes: list[str]) -> Message:
    if isinstance(path := config, Path):
        config = _read_config(path)
        if not config.ByteSize():
            notes.append(f"{path} sets nothing, so the default passes run")
    if config.DESCRIPTOR.name == "ConfigProto":
        config = config.graph_options.rewrite_options
    if config.DESCRIPTOR.name != "RewriterConfig":
        raise InputError(f"a config is a RewriterConfig or a ConfigProto, not a {config.DESCRIPTOR.name}")
    return convert(config, protos.RewriterConfig)


def _read_config(path: Path) -> Message:
    data = MappedFile(path).data
    source = text.decode(data, detection.text_encoding(data) or "utf-8", str(path))
    is_session_config = detection.first_field(source) in protos.ConfigProto.DESCRIPTOR.fields_by_name
    return text.parse(source, protos.ConfigProto if is_session_config else protos.RewriterConfig, str(path))


def _plan_of_config(config: Message, notes: list[str]) -> Plan:
    if config.disable_meta_optimizer:
        return Plan(())
    toggles = {name: getattr(config, toggle) for name, toggle in _TOGGLES.items()}
    toggles["pruning"] = _OFF if config.disable_model_pruning else _DEFAULT
    if toggles["arithmetic"] == _OFF:
        toggles["common_subgraph_elimination"] = _OFF
    if config.cpu_layout_conversion and toggles["layout"] == _DEFAULT:
        toggles["layout"] = _ON

    lacking = [name for name in config.optimizers if name in _LACKING]
    if config.optimizers:
        passes = [name for name in config.optimizers if name not in _LACKING]
        _check_names(passes)
    else:
        passes = [
            name for name in PASS_NAMES if toggles[name] not in (_OFF, _DEFAULT if name in OFF_BY_DEFAULT else _OFF)
        ]
        lacking += [
            name for name, toggle in _LACKING.items() if toggle and getattr(config, toggle) in (_ON, _AGGRESSIVE)
        ]
        lacking += ["memory"] * (config.memory_optimization > 1) + ["autoparallel"] * config.auto_parallel.enable
    lacking += [optimizer.name for optimizer in config.custom_optimizers]
    notes += [f"the config asks for the pass {name!r}, which grappler lacks; it is skipped" for name in lacking]

    aggressive = frozenset(name for name, toggle in toggles.items() if toggle == _AGGRESSIVE)
    return Plan(
        tuple(passes),
        max_rounds=config.meta_optimizer_iterations or (_TENSORFLOW_ROUNDS if config.optimizers else MAX_ROUNDS),
        min_graph_nodes=config.min_graph_nodes or _TENSORFLOW_MIN_NODES,
        settings=Settings(
            aggressive=aggressive,
            erase_noinline="function" in aggressive,
            layout="NCHW" if config.cpu_layout_conversion == _NHWC_TO_NCHW else "NHWC",
        ),
    )
