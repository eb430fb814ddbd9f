"""The layout of the structs in xla/ffi/api/c_api.h, at `API_VERSION`. Offsets are in words."""

WORD_BYTES = 8

# XLA_FFI_CallFrame
FRAME_EXTENSION = 1
FRAME_API = 2
FRAME_CONTEXT = 3
FRAME_OPERANDS = 9
FRAME_RESULTS = 14

# XLA_FFI_Buffer
BUFFER_DATA = 3
BUFFER_DIMS = 5

# XLA_FFI_Metadata_Extension and XLA_FFI_Metadata
EXTENSION_TYPE = 1
EXTENSION_METADATA = 3
METADATA_VERSION = 3

# XLA_FFI_Api
API_DESTROY_ERROR = 8
API_SCHEDULE = 17
API_COUNT_THREADS = 18

# The argument structs of the three API functions, which start with the same two fields.
ARGS_STRUCT_SIZE = 0
ARGS_EXTENSION = 1
POOL_ARGS_CONTEXT = 2
POOL_ARGS_FIRST = 3  # `task` of Schedule, or `num_threads` of NumThreads
POOL_ARGS_SECOND = 4  # `data` of Schedule
DESTROY_ARGS_ERROR = 2
SCHEDULE_ARGS_BYTES = 40
COUNT_THREADS_ARGS_BYTES = 32
DESTROY_ARGS_BYTES = 24

METADATA_EXTENSION_TYPE = 1
# Major version 0 and minor version 1, as two int32. XLA rejects a handler that it cannot serve.
API_VERSION = 1 << 32
