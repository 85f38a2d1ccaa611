"""What a node runs for calls. All files of this folder travel, as the package `condorssh_call`.

They import nothing else of ours, and must keep working on Python 3.8.
"""

# Beside the package on the node.
ORDER, RESULT, PIECE = "order.json", "result", "piece-"
# The module that stands in for the laptop's script, in processes that `multiprocessing` spawns.
SCRIPT = "condorssh_script"
# The ending of a batch's call that is to run again, as a task of its own.
ALONE = "alone"
