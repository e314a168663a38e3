"""The execution model: contexts, devices, executors, collectives, host callbacks and the builders of ops and graphs.

None of it is on the default path. An op comes here only inside a scope that has installed a `Dispatcher` on its
thread, or when one of its inputs is a `Handle`.
"""

# Importing these adds their ops to the table.
from tinflow_runtime.execution import callbacks as callbacks
from tinflow_runtime.execution import collectives as collectives
