"""A build back end that needs nothing installed. The oracle copies it into each source tree."""

import zipfile
from email import message_from_string
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    metadata = Path("metadata.txt").read_text()
    name, version = map(message_from_string(metadata).get, ("Name", "Version"))
    info, filename = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
    members = {
        f"{name}/origin": "source",
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in (*members, f"{info}/RECORD"))
    with zipfile.ZipFile(Path(wheel_directory, filename), "w") as wheel:
        for member, text in members.items():
            wheel.writestr(member, text)
    return filename


build_editable = build_wheel
