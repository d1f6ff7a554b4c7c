"""A pretend GPU. Tensors stay on the CPU, but each is marked with a device, and what CUDA refuses is refused."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
# Those that CUDA lets take tensors from both sides.
CROSSING = {"copy_", "__getitem__", "_has_compatible_shallow_copy_type", "__set__", "backward"}


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _marked(result, on_gpu):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            tensor.untyped_storage().on_gpu = on_gpu
    return result


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value.startswith(("cuda", "cpu")))


class PretendGraph(TorchDispatchMode):
    """Records operations, and runs them again on the same memory with no Python, as a CUDA graph does."""

    def __init__(self, device):
        super().__init__()
        self.device, self.operations = device, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        # `lift_fresh` makes a tensor of the host's numbers. The others' results, or their shapes, go to the host.
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.nondeterministic_seeded}
        is_by_number = function == torch.ops.aten.index.Tensor and all(
            i is None or i.dtype != torch.bool for i in args[1]
        )
        is_attention = "attention" in str(function)
        if "lift_fresh" in str(function) or (waits & set(function.tags) and not (is_by_number or is_attention)):
            raise RuntimeError(f"{function} while a graph is captured on the GPU")
        if not (function.is_view or "_unsafe_view" in str(function)):
            self.operations.append((function, args, kwargs or {}, result))
        return result

    @contextmanager
    def captured(self, **_):
        self.device.is_capturing = True
        try:
            with self:
                yield
        finally:
            self.device.is_capturing = False
        # A capture computes nothing.
        for function, _, _, result in self.operations:
            for tensor in [] if function._schema.is_mutable else tree_leaves(result):
                if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
                    tensor.data.fill_(torch.nan)

    def replay(self):
        self.device.replays += 1
        with torch.no_grad(), torch._C.DisableTorchFunction(), _disable_current_modes():
            for function, args, kwargs, result in self.operations:
                for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor):
                        old.data.copy_(new)


class SecondDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.operations_on_gpu, self.replays, self.is_capturing = 0, 0, False
        self._patches = ExitStack()

    def __enter__(self):
        nothing = dict.fromkeys(["Stream", "stream", "device", "synchronize"], lambda *_: nullcontext())
        graphs = {"CUDAGraph": lambda: PretendGraph(self), "graph": PretendGraph.captured}
        self._patches.enter_context(mock.patch.multiple(torch.cuda, **nothing | graphs))
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        first = bool(tensors) and is_on_gpu(tensors[0])
        if name == "__get__":
            answers = {"device": GPU if first else CPU, "is_cuda": first, "is_cpu": not first}
            attribute = function.__self__.__name__
            return answers[attribute] if attribute in answers else _marked(function(*args), first)
        if name == "_parse_to":
            return function(*args, **kwargs)
        if first and name in ("numpy", "__array__", "pin_memory"):
            raise RuntimeError(f"{name} of a tensor that is on the GPU")
        if first and name == "tolist" and self.is_capturing:
            raise RuntimeError("tolist while a graph is captured on the GPU")
        if name == "pin_memory":
            with _disable_current_modes():
                return args[0].clone()

        asked = [torch.device(leaf).type == "cuda" for leaf in tree_leaves((args, kwargs)) if _is_device(leaf)]
        args, kwargs = tree_map(lambda leaf: CPU if _is_device(leaf) else leaf, (args, kwargs))
        if name in ("to", "cpu"):
            wanted = name == "to" and [*asked, *map(is_on_gpu, tensors[1:]), first][0]
            if self.is_capturing and wanted != first:
                raise RuntimeError("a copy between the host and the GPU while a graph is captured")
            result = function(*args, **kwargs)
            return _marked(result if wanted == first else result.clone(), wanted)

        on_gpu = asked[0] if asked else any(map(is_on_gpu, tensors))
        self.operations_on_gpu += on_gpu
        if name == "__setitem__":
            tensors = [args[0], *(value for value in args[2:] if isinstance(value, torch.Tensor))]
        strays = [tensor for tensor in tensors if not is_on_gpu(tensor) and tensor.ndim]
        if on_gpu and not asked and strays and not (name in CROSSING and (first or name != "__getitem__")):
            raise RuntimeError(f"{name} of tensors on two devices")
        if on_gpu and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} on the GPU with a generator of the CPU")
        result = function(*args, **kwargs)
        fresh = [leaf for leaf in tree_leaves(result) if not any(leaf is tensor for tensor in tensors)]
        _marked(fresh, on_gpu)
        return result


@contextmanager
def on_a_gpu():
    """A real one where there is one. Either way, something must run on it."""
    if torch.cuda.is_available():
        before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
        yield
        assert torch.cuda.memory_stats()["allocation.all.allocated"] > before
    else:
        with SecondDevice() as device:
            yield
        assert device.operations_on_gpu
