"""Write deep2live/imaging/kernels.txt: the kernels that preparing a run on the mock compiles.

Run it after adding a numba kernel to the live path, or changing one's arguments.
"""

import os
import tempfile


def compile_times_s() -> dict[str, float]:
    """Of the kernels that Python calls. Those that they call are compiled with them."""
    from numba.core import event

    from deep2live.hardware.rig import Rig
    from deep2live.imaging.preparation import prepare
    from deep2live.imaging.settings import Settings

    with Rig.open(None) as rig, event.install_recorder("numba:compile") as recorder:
        prepare(rig, Settings())
    began_s, times_s = [], {}
    for time_s, happened in recorder.buffer:
        if happened.is_start:
            began_s.append(time_s)
            continue
        duration_s = time_s - began_s.pop()
        if not began_s:
            kernel, types = happened.data["dispatcher"].py_func, happened.data["args"]
            times_s[f"{kernel.__module__}:{kernel.__name__} {types!r}"] = duration_s
    return times_s


def main() -> None:
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NUMBA_CACHE_DIR"] = empty  # read when numba is first imported
        times_s = compile_times_s()

    from deep2live.imaging.compiling import KERNEL_LIST

    slowest_first = sorted(times_s, key=times_s.__getitem__, reverse=True)
    KERNEL_LIST.write_text("\n".join(["# Written by tools/list_kernels.py.", *slowest_first, ""]))
    for listed in slowest_first:
        print(f"{times_s[listed]:5.2f} s  {listed.split()[0]}")


if __name__ == "__main__":
    main()
