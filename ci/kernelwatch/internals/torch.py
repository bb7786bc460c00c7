"""torch's private names, from version 2.6 on."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from types import CodeType, FrameType
from typing import Any, NamedTuple

from kernelwatch.internals import replacing

DYNAMO = "torch._dynamo"
INDUCTOR_COMPILER = "torch._inductor.compile_fx"
DYNAMO_CONFIG = "torch._dynamo.config"
DYNAMO_COMPILER = "torch._dynamo.convert_frame"
FUNCTORCH_CONFIG = "torch._functorch.config"
INDUCTOR_CONFIG = "torch._inductor.config"
INDUCTOR_TIMERS = "torch._inductor.runtime.benchmarking"
INDUCTOR_UTILS = "torch._inductor.utils"
OPERATORS = "torch._ops"
COMPILERS = ("torch._dynamo.", "torch._inductor.")  # how their modules' names begin
INDUCTOR_TUNER = "torch._inductor.runtime.triton_heuristics"
# Whatever is timed under these modules is a candidate of theirs.
TUNERS = (DYNAMO_COMPILER, INDUCTOR_COMPILER, INDUCTOR_TUNER, "torch._inductor.select_algorithm")
INDUCTOR_TASKS = "torch._inductor.runtime.compile_tasks"
SPIN_KERNEL = "spin_kernel"  # the name of what `spin` launches
_PTXAS = "TRITON_PTXAS_PATH"

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _torch() -> Any:
    return import_module("torch")


def spin(cycles: int) -> None:
    """Keeps the current stream busy."""
    _torch().cuda._sleep(cycles)


def scaled_mm() -> Any:
    return _torch()._scaled_mm


@contextmanager
def before_each_change_of_stream(action: Callable[[], None]) -> Iterator[None]:
    """It misses `with torch.Stream()`, whose type cannot be altered."""
    torch = _torch()
    switches = {
        "_cuda_setStream": torch._C,
        "_accelerator_setStream": torch._C,
        "__enter__": torch.cuda.Stream,
        "__exit__": torch.cuda.Stream,
    }

    def after_action(switch: Callable[..., Any]) -> Callable[..., Any]:
        def act_then_switch(*args: Any, **kwargs: Any) -> Any:
            action()
            return switch(*args, **kwargs)

        return act_then_switch

    with ExitStack() as restore:
        for name, owner in switches.items():
            if switch := getattr(owner, name, None):  # an older torch lacks some
                restore.enter_context(replacing(owner, name, after_action(switch)))
        yield


def stop_allocating_to_pool(device: int, pool: Any) -> None:
    native = _torch()._C
    stop = getattr(native, "_cuda_endAllocateToPool", None)
    (stop or native._cuda_endAllocateCurrentStreamToPool)(device, pool)


def forbid_silent_fallback(dynamo_config: Any) -> None:
    """Past its recompile limit Dynamo runs eagerly, and the samples would time that instead."""
    names = "fail_on_recompile_limit_hit", "fail_on_cache_limit_hit"
    name = next(name for name in names if hasattr(dynamo_config, name))
    setattr(dynamo_config, name, not dynamo_config.suppress_errors)


def tune_in_each_process(inductor_config: Any) -> None:
    """A choice cached for one side would bias all of its processes alike."""
    inductor_config.autotune_local_cache = False


def keep_tritons_assembler(tasks: Any) -> None:
    """Inductor's first compile makes the whole process use torch's ptxas, under unchanged keys.

    A kernel's machine code would then depend on what had been compiled before it, and where.
    """
    if _PTXAS not in os.environ and (choose := getattr(tasks, "_set_triton_ptxas_path", None)):
        choose()  # it acts only once
        os.environ.pop(_PTXAS, None)


def streams_of_inductor_graphs() -> list[Any]:
    """Where `mode="reduce-overhead"` allocates for the CUDA graphs that it has begun to keep."""
    local = getattr(sys.modules.get("torch._inductor.cudagraph_trees"), "local", None)
    containers = getattr(local, "tree_manager_containers", {}).values()
    return [each.tree_manager.stream for each in containers if each.tree_manager]


def task_of_timer(timer: Any) -> tuple[Any, dict[str, Any]]:
    """A benchmark `Timer`'s statement and labels, and the names that its statement may use."""
    return timer._task_spec, timer._globals


def wrap_inductor_timer(timers: Any, wrap: Decorator) -> None:
    timers.benchmarker.benchmark_gpu = wrap(timers.benchmarker.benchmark_gpu)


def around_inductor_tuning(tuner: Any, around: Callable[..., Any]) -> None:
    """`around` gets a kernel's source, a config, the arguments and the function that times it."""
    bench = tuner.CachingAutotuner.bench

    def bench_through(kernel: Any, launcher: Any, *args: Any, **kwargs: Any) -> Any:
        measure = partial(bench, kernel, launcher, *args, **kwargs)
        # A user's kernel may call others, which its source does not show.
        if kernel.custom_kernel or not (source := getattr(kernel.fn, "src", None)):
            return measure()
        return around(source, launcher.config, args, measure)

    tuner.CachingAutotuner.bench = bench_through


def dynamo_has_work_to_forget() -> bool:
    compiler = sys.modules.get(DYNAMO_COMPILER) if DYNAMO in sys.modules else None
    return bool(compiler and (compiler.input_codes.seen or INDUCTOR_COMPILER in sys.modules))


@contextmanager
def reading_of_dynamo(lines: Mapping[CodeType, set[int]], kernels: set[CodeType]) -> Iterator[None]:
    """Adds the lines that Dynamo reads, and the Triton kernels that it finds launched."""
    reader = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslatorBase
    table = import_module("torch._higher_order_ops.triton_kernel_wrap").KernelSideTable
    starts_line, add_kernel = reader.starts_line, table.add_kernel

    def note_line(self: Any, line: int) -> None:
        lines[self.f_code].add(line)
        starts_line(self, line)

    def note_kernel(self: Any, kernel: Any) -> Any:
        function = kernel
        while hasattr(function, "fn"):  # inside an autotuner, and then a JITFunction
            function = function.fn
        kernels.update(filter(None, [getattr(function, "__code__", None)]))
        return add_kernel(self, kernel)

    with replacing(reader, "starts_line", note_line), replacing(table, "add_kernel", note_kernel):
        yield


def wrap_dynamo_compile(compiler: Any, wrap: Decorator) -> None:
    compiler._compile = wrap(compiler._compile)


def wrap_inductor_compile(compiler: Any, wrap: Decorator) -> None:
    """A backward pass is compiled when it first runs, outside Dynamo."""
    compiler._compile_fx_inner = wrap(compiler._compile_fx_inner)


def uncompiled(callback: Callable[..., Any]) -> Callable[..., Any]:
    """An older Dynamo compiles even a trace's callback, if that is given tensors."""
    disable: Any = getattr(sys.modules.get(DYNAMO), "disable", None)
    return disable(callback) if disable else callback


def is_compiled_frame(frame: FrameType) -> bool:
    """Whether Dynamo has rewritten it, so that its calls are those of graphs."""
    return any(name.startswith("__compiled_fn") for name in frame.f_code.co_names)


def inner_tensors(tensor: Any) -> dict[str, Any]:
    """The parts of a tensor subclass that wraps others, such as a quantised weight."""
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else []
    return {name: getattr(tensor, name) for name in names}


def unintercepted() -> AbstractContextManager[None]:
    """Within it, no subclass's `__torch_function__` is called."""
    guard: AbstractContextManager[None] = _torch()._C.DisableTorchFunctionSubclass()
    return guard


def subclass_settings(tensor: Any) -> Any:
    """What such a subclass holds beside its inner tensors."""
    return tensor.__tensor_flatten__()[1]


def demangle(symbol: str) -> str:
    """As the profiler names a kernel."""
    return str(_torch()._C._demangle(symbol)) if symbol.startswith("_Z") else symbol


class InductorLaunch(NamedTuple):
    name: str
    config: Any  # a triton.Config
    arguments: dict[str, Any]
    spills: int | None
    cache_key: str  # the name of its folder in Triton's cache


@contextmanager
def after_each_static_launch(action: Callable[[InductorLaunch], None]) -> Iterator[None]:
    """Since torch 2.8, Inductor starts most kernels itself, without Triton's launcher."""
    if (module := sys.modules.get(INDUCTOR_TUNER)) is None:
        yield
        return
    run = module.CachingAutotuner.run

    def run_then_act(tuner: Any, *values: Any, **options: Any) -> Any:
        result = run(tuner, *values, **options)
        if getattr(launcher := tuner.launchers[0], "_is_static", False):
            name, config = tuner.inductor_meta["kernel_name"], launcher.config
            arguments = dict(zip(tuner.triton_meta["signature"], values, strict=False))
            action(InductorLaunch(name, config, arguments, launcher.n_spills, launcher.cache_hash))
        return result

    with replacing(module.CachingAutotuner, "run", run_then_act):
        yield


def around_each_builtin_operator(
    around: Callable[[str, Any, Callable[[], Any]], Any],
) -> AbstractContextManager[None]:
    """`around` gets an operator's name, its arguments and the function that runs it.

    It sees the calls in a backward pass, in compiled code and inside custom operators as well.
    """
    torch, modes = _torch(), import_module("torch.utils._python_dispatch")

    class Mode(modes.TorchDispatchMode):  # type: ignore[misc,name-defined]
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # or compiled code would run eagerly

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return DYNAMO in sys.modules  # skipping would import it

        def __torch_dispatch__(
            self, operator: Any, kinds: Any, args: Any, kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            if any(kind is not torch.Tensor for kind in kinds):
                return NotImplemented  # the subclass turns it into calls on plain tensors
            if not isinstance(operator, torch._ops.OpOverload):
                return operator(*args, **kwargs)
            if _is_builtin(name := operator.name()):
                return around(name, (args, kwargs), lambda: operator(*args, **kwargs))
            devices = {each.device.type for each in args if isinstance(each, torch.Tensor)}
            if devices.isdisjoint(("cuda", "cpu")) or operator.namespace == "aten":
                return operator(*args, **kwargs)
            key = torch._C.DispatchKey.CUDA if "cuda" in devices else torch._C.DispatchKey.CPU
            with self:
                return operator.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)

    mode: AbstractContextManager[None] = Mode()
    return mode


@contextmanager
def counting_flops() -> Iterator[list[int]]:
    """Of torch's own products, convolutions and attention. Its counter would import Dynamo."""
    registry = import_module("torch.utils.flop_counter").flop_registry
    formulas = {getattr(op, "_qualified_op_name", ""): count for op, count in registry.items()}
    counts: list[int] = []

    def around(name: str, arguments: Any, run: Callable[[], Any]) -> Any:
        result = run()
        if formula := formulas.get(name.partition(".")[0]):
            with suppress(Exception):  # a formula fits only some overloads
                counts.append(formula(*arguments[0], **arguments[1], out_val=result))
        return result

    with around_each_builtin_operator(around):
        yield counts


@cache
def _is_builtin(name: str) -> bool:
    """Whether it is one of torch's operators, for which nobody has registered another kernel."""
    if not name.startswith("aten::"):
        return False
    lines = _torch()._C._dispatch_dump(name).splitlines()
    return all("/aten/src/ATen/" in x for x in lines if x.startswith(("CUDA", "CompositeExplicit")))


def is_compiled(callee: Any) -> bool:
    """Whether `torch.compile` returned it."""
    return "_torchdynamo_orig_callable" in getattr(callee, "__dict__", ()) or (
        type(callee).__name__ == "OptimizedModule"
    )


def is_custom_operator(callee: Any) -> bool:
    if type(callee).__module__ == "torch._library.custom_ops":
        return True
    namespace = str(callee).partition(".")[0] if type(callee).__module__ == OPERATORS else "aten"
    return namespace not in ("aten", "prims", "inductor", "profiler")


def versions_of(arrays: list[Any]) -> list[int]:
    """torch's own operators raise a tensor's when they write to it."""
    return [a._version for a in arrays if hasattr(a, "is_inference") and not a.is_inference()]


def is_unreal(array: Any) -> bool:
    return getattr(array, "is_meta", False) or type(array).__name__ == "FakeTensor"


def base_of(tensor: Any) -> Any:
    """The tensor that it is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def can_watch() -> bool:
    """Before version 2.8, watching operators makes compiled code run eagerly."""
    mode = import_module("torch.utils._python_dispatch").TorchDispatchMode
    return hasattr(mode, "ignore_compile_internals") or not dynamo_has_work_to_forget()


@contextmanager
def before_each_sync(action: Callable[[], None]) -> Iterator[None]:
    """Torch warns of its operators' waits, but not of those that are asked for by name."""
    torch, is_counted = _torch(), False
    waits = {
        "_cuda_synchronize": [torch._C],
        "_accelerator_synchronizeDevice": [torch._C],
        "synchronize": [torch.cuda.Event, torch.cuda.Stream],
    }

    def after_action(wait: Callable[..., Any]) -> Callable[..., Any]:
        def act_then_wait(*args: Any) -> Any:
            nonlocal is_counted
            action()
            is_counted = True
            try:
                return wait(*args)
            finally:
                is_counted = False

        return act_then_wait

    def show(message: Any, *_: Any) -> None:
        if "called a synchronizing" in str(message) and not is_counted:
            action()

    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("always")
        warnings.showwarning = show  # type: ignore[assignment]
        for name, owners in waits.items():
            for owner in (owner for owner in owners if hasattr(owner, name)):
                restore.enter_context(replacing(owner, name, after_action(getattr(owner, name))))
        restore.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("warn")
        yield


def always_syncs(call: Callable[[], object]) -> bool:
    """Whether it waits for the GPU, and does not ask if it is being captured."""
    torch, name, seen = _torch(), "_cuda_isCurrentStreamCapturing", set[str]()
    is_capturing = getattr(torch._C, name)

    def ask() -> Any:
        seen.add("question")
        return is_capturing()

    with (
        replacing(torch._C, name, ask),
        replacing(torch.cuda.graphs, name, ask),
        before_each_sync(lambda: seen.add("sync")),
    ):
        call()
    return seen == {"sync"}


def precision_settings() -> dict[str, float]:
    """The rounding that each of the process's settings lets torch's own products use."""
    torch = _torch()
    matmul, exact = torch.backends.cuda.matmul, 2.0**-24
    try:
        level = torch.get_float32_matmul_precision()
    except RuntimeError:  # the newer switch was used
        level = "highest"
    level = "high" if level == "highest" and _is_tf32(matmul) else level
    switches = {
        "allow_fp16_accumulation": 2.0**-11,
        "allow_fp16_reduced_precision_reduction": 2.0**-11,
        "allow_bf16_reduced_precision_reduction": 2.0**-8,
    }
    return {
        "float32_matmul_precision": {"high": 2.0**-11, "medium": 2.0**-8}.get(level, exact),
        **{name: unit if getattr(matmul, name, 0) else exact for name, unit in switches.items()},
    }


def _is_tf32(matmul: Any) -> bool:
    return getattr(matmul, "fp32_precision", None) == "tf32"


def elements_of(tensor: Any) -> int:
    """Unseen by any override. A tensor whose size is a symbol counts as one."""
    with _torch()._C.DisableTorchFunction():
        return count if type(count := _torch().Tensor.numel(tensor)) is int else 1


def layout_of(tensor: Any) -> object:
    """Unseen by any override."""
    plain = _torch().Tensor
    with _torch()._C.DisableTorchFunction():
        return plain.size(tensor), plain.stride(tensor), plain.element_size(tensor)
