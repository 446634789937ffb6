"""What an organisation puts round a node: its certificate authority, and a clock that may be wrong."""

import subprocess

from tests.support import program


def issue_certificate(folder, host, days=30):
    """As node.pem and node.key, by the authority of ca.pem. That is made once."""
    new = f"{program('openssl')} req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    extensions = f"-addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE"
    lines = [f"{new} -days {days} -subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key {extensions}"]
    if not (folder / "ca.pem").exists():
        lines.insert(0, f"{new} -days 900 -subj /CN=Hospital -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign")
    for line in lines:
        subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)


def movable_clock(folder, start="+0"):
    """A command to run a real process under, and a function that moves its clocks by libfaketime's offsets."""
    offset = folder / "offset"

    def move(text):
        offset.with_suffix(".new").write_text(text)
        offset.with_suffix(".new").replace(offset)

    move(start)
    library = subprocess.check_output([program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True)
    settings = [f"FAKETIME_TIMESTAMP_FILE={offset}", "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=0"]
    return ["env", f"LD_PRELOAD={library.strip()}", *settings], move
