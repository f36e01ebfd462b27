"""The fork server's first import, which sets that process up. Import it nowhere else."""

import gc
import signal

# It only ever imports, so it has no garbage to collect.
gc.disable()
# Ctrl-C has been held back until now, when it can end the imports without a traceback.
if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
