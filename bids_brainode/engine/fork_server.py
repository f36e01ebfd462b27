"""The fork server's first import. It only ever imports, so it has no garbage to collect. Import this nowhere else."""

import gc

gc.disable()
