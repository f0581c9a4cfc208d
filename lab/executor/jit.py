from lab.executor.internals.functions import is_jit as is_jitted
from lab.executor.internals.functions import reduce_kernel, warm_up
from lab.executor.internals.functions import text_of as source_of

__all__ = ["is_jitted", "reduce_kernel", "source_of", "warm_up"]
