"""TensorFlow's RewriterConfig to a Plan of passes."""

from pathlib import Path
from typing import Any

from grappler import protos
from grappler.aliases import as_given
from grappler.errors import InputError
from grappler.formats import detection, text
from grappler.passes.driver import Plan
from grappler.passes.table import PASSES, passes_named
from grappler.rewrite.context import Settings
from grappler.schema.messages import Message, convert

NO_PASS = ""  # in a list of optimizers

_DEFAULT, _ON, _OFF, _AGGRESSIVE = range(4)
_NHWC_TO_NCHW = 2
_TENSORFLOW_ROUNDS, _TENSORFLOW_MIN_NODES = 2, 4
_VERIFIERS = ("inter_optimizer_verifier_config", "post_optimization_verifier_config")

# TensorFlow's passes that we lack, with their toggles.
_LACKING = {
    "memory": None,
    "autoparallel": None,
    "tfg_optimizer": None,
    "conditional_code_motion": "experimental_conditional_code_motion",
    "plugin_optimizers": "use_plugin_optimizers",
    "implementation_selector": "implementation_selector",
    "pin_to_host": "pin_to_host_optimization",
    "scoped_allocator": "scoped_allocator_optimization",
    **{
        f"auto_mixed_precision{kind}": f"auto_mixed_precision{kind}"
        for kind in ("", "_cpu", "_mkl", "_onednn_bfloat16")
    },
}


def plan_of(config: Any, notes: list[str]) -> Plan:
    """`config` is a RewriterConfig, a ConfigProto, or the path of either as text."""
    return _plan_of_config(_rewriter_config(config, notes), notes)


def _rewriter_config(config: Any, notes: list[str]) -> Message:
    if isinstance(path := config, Path):
        config = _read_config(path)
        if not config.ByteSize():
            notes.append(as_given(f"{path} sets nothing, so the default passes run"))
    if config.DESCRIPTOR.name == "ConfigProto":
        config = config.graph_options.rewrite_options
    if config.DESCRIPTOR.name != "RewriterConfig":
        raise InputError(f"a config is a RewriterConfig or a ConfigProto, not a {config.DESCRIPTOR.name}")
    return convert(config, protos.RewriterConfig)


def _read_config(path: Path) -> Message:
    source = text.read_text(path)
    is_session_config = detection.first_field(source) in protos.ConfigProto.DESCRIPTOR.fields_by_name
    return text.parse(source, protos.ConfigProto if is_session_config else protos.RewriterConfig, str(path))


def _plan_of_config(config: Message, notes: list[str]) -> Plan:
    if config.disable_meta_optimizer:
        return Plan(())
    toggles = {entry.name: getattr(config, entry.toggle) for entry in PASSES if entry.toggle}
    toggles["pruning"] = _OFF if config.disable_model_pruning else _DEFAULT
    if toggles["arithmetic"] == _OFF:
        toggles["common_subgraph_elimination"] = _OFF
    if config.cpu_layout_conversion and toggles["layout"] == _DEFAULT:
        toggles["layout"] = _ON

    if config.optimizers:
        passes = passes_named(*(name for name in config.optimizers if name != NO_PASS and name not in _LACKING))
    else:
        passes = tuple([p for p in PASSES if toggles[p.name] != _OFF and (p.by_default or toggles[p.name] != _DEFAULT)])
    passes += passes_named(*(custom.name for custom in config.custom_optimizers if custom.name in toggles))
    notes += _notes_on_skipped(config)

    aggressive = frozenset(name for name, toggle in toggles.items() if toggle == _AGGRESSIVE)
    return Plan(
        passes,
        n_rounds=config.meta_optimizer_iterations or (_TENSORFLOW_ROUNDS if config.optimizers else None),
        min_graph_nodes=config.min_graph_nodes or _TENSORFLOW_MIN_NODES,
        settings=Settings(
            aggressive=aggressive,
            erase_noinline="function" in aggressive,
            copy_seeded_streams="function" in aggressive,
            layout="NCHW" if config.cpu_layout_conversion == _NHWC_TO_NCHW else "NHWC",
        ),
    )


def _notes_on_skipped(config: Message) -> list[str]:
    lacking = [name for name in config.optimizers if name in _LACKING]
    if not config.optimizers:  # else TensorFlow too ignores the toggles
        lacking += [
            name for name, toggle in _LACKING.items() if toggle and getattr(config, toggle) in (_ON, _AGGRESSIVE)
        ]
        lacking += ["memory"] * (config.memory_optimization > 1) + ["autoparallel"] * config.auto_parallel.enable
    built_in = {entry.name for entry in PASSES}
    lacking += [custom.name for custom in config.custom_optimizers if custom.name not in built_in]
    ignored = [name for name in _VERIFIERS if getattr(config, name).structure_verifier == _ON]
    ignored += ["meta_optimizer_timeout_ms"] * (config.meta_optimizer_timeout_ms > 0)
    return [
        *(f"the config asks for the pass {name!r}, which grappler lacks; it is skipped" for name in lacking),
        *(f"the config sets {name}, which grappler ignores" for name in ignored),
    ]
