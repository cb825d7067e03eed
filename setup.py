"""Puts the four folders into the package. pyproject.toml has the rest.

It takes them from the top, since the links to them in pliant/ are plain files on Windows.
"""

from setuptools import find_namespace_packages, setup

FOLDERS = "compiler", "kernels", "serialization", "vm"
places = {"pliant": "pliant"} | {f"pliant.{folder}": folder for folder in FOLDERS}
inner = {
    f"{package}.{name}"
    for package, folder in places.items()
    for name in find_namespace_packages(folder)
}
setup(packages=sorted({*places, *inner}), package_dir=places)
