"""Prints each requirement of setup.cfg at the lowest version that it allows, as constraints for pip."""

import configparser
import re
from pathlib import Path

config = configparser.ConfigParser()
config.read(Path(__file__).parents[1] / "setup.cfg", "utf-8")
for name, version in re.findall(r"^([\w-]+)>=([\d.]+)", config["options"]["install_requires"], re.MULTILINE):
    print(f"{name}=={version}")
