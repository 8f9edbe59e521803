"""Compile the test adapter into build/adapters, against the installed pymmcore's own headers.

Needs g++ and PyPI. The tests that drive an SLM through the C++ core skip without the result.
"""

import io
import re
import subprocess
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

ROOT = Path(__file__).parents[1]
INDEX = "https://pypi.org/simple/pymmcore/"

if __name__ == "__main__":
    # `pip download` would compile the whole core just to read its metadata.
    archive = re.escape(f"pymmcore-{version('pymmcore')}.tar.gz")
    link = re.search(f'href="([^"]*{archive})', urlopen(INDEX).read().decode())[1]
    output = ROOT / "build" / "adapters"
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(urlopen(urljoin(INDEX, link)).read())) as sources:
            sources.extractall(folder, filter="data")
        headers = next(Path(folder).glob("*/subprojects/mmdevice"))
        code = [ROOT / "tests/hardware/adapter/TestRig.cpp", *headers.glob("*.cpp")]
        flags = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-w", f"-I{headers}"]
        compile_to = ["g++", *flags, *code, "-o"]
        subprocess.run([*compile_to, output / "libmmgr_dal_TestRig.so.0"], check=True)
        # The same adapter as an older Micro-Manager would have built it, to test that error.
        header = headers / "MMDevice.h"
        header.write_text(re.sub(r"(DEVICE_INTERFACE_VERSION) \d+", r"\1 71", header.read_text()))
        subprocess.run([*compile_to, output / "libmmgr_dal_OldRig.so.0"], check=True)
