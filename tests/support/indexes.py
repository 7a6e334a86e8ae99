"""A package index in a folder, whose releases have requirements, dates and the other marks that pip reads."""

import hashlib
import html
import io
import re
import tarfile

from tests.support.kit import wheel_file


class Index:
    """Its pages are in `folder`/simple, so a file: URL and a web server can both offer it."""

    def __init__(self, folder):
        self.folder, self.url, self._links = folder, (folder / "simple").as_uri(), {}
        (folder / "simple").mkdir(parents=True)

    def wheel(self, name, version, *requires, tag="py3-none-any", module=None, **marks):
        """Its module has the package's name, and its version as V."""
        extras = sorted(set(re.findall(r"extra == '(\w+)'", " ".join(requires))))
        more = "".join(f"Provides-Extra: {each}\n" for each in extras)
        more += f"Requires-Python: {marks['pythons']}\n" if "pythons" in marks else ""
        contents = {f"{module or name}.py": f"V = {version!r}\n"}
        return self.file(name, wheel_file(self.folder, name, version, contents, *requires, tag=tag, more=more), **marks)

    def sdist(self, name, version, *requires, setup="", project=None, **marks):
        """One whose requirements only a run of its setup.py shows, or else that of the folder `project`."""
        script = f"import os\nfrom setuptools import setup\n{setup}\n"
        script += (
            f"setup(name={name!r}, version={version!r}, py_modules=[{name!r}], install_requires=list({requires!r}))"
        )
        contents = {} if project else {"setup.py": script, f"{name}.py": f"V = {version!r}\n"}
        contents["PKG-INFO"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        with tarfile.open(path := self.folder / f"{name}-{version}.tar.gz", "w:gz") as archive:
            if project:
                archive.add(project, f"{name}-{version}")
            for member, text in contents.items():
                entry = tarfile.TarInfo(f"{name}-{version}/{member}")
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        return self.file(name, path, **marks)

    def file(self, name, path, day=None, yanked=False, pythons=None):
        """List a file that lies in the folder."""
        marks = {"data-upload-time": day and f"{day}T12:00:00Z", "data-yanked": yanked and "broken"}
        marks["data-requires-python"] = pythons
        attributes = "".join(f' {key}="{html.escape(value)}"' for key, value in marks.items() if value)
        link = f'<a href="../../{path.name}#sha256={sha256(path)}"{attributes}>{path.name}</a>\n'
        self._links.setdefault(name, {})[path.name] = link
        (self.folder / "simple" / name).mkdir(exist_ok=True)
        (self.folder / "simple" / name / "index.html").write_text(
            f"<!DOCTYPE html>\n{''.join(self._links[name].values())}"
        )
        return path

    def variables(self, url=None):
        """Those that make it pip's only index."""
        unset = dict.fromkeys(("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"), "")
        return {"PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": url or self.url, **unset}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()
