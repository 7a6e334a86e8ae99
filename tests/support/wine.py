"""A real Windows Python with a real torch, under Wine. The Python is conda-forge's."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import filelock
import rattler
from rattler.package.build_string import BuildString

from buildkit.base import downloads, files
from buildkit.provide.toolkits.condarc import read_settings
from tests.support import envs, mirrors, standins
from tests.support.kit import ROOT, Ran, context, lacking, tool, write
from tools.remote_wheels import members, wheels_of

_UNIX_PATHS = ("BUILDKIT_", "PIP_", "SSL_CERT_", "CUDA_", "CCACHE_", "PYTHON", "VIRTUAL_ENV", "REQUESTS_CA", "CURL_CA")
_ADDRESSES = ("PIP_INDEX_URL", "PIP_TRUSTED_HOST")


def path(place):
    return "Z:" + str(place).replace("/", "\\")


@dataclass
class Windows:
    prefix: Path
    python: Path  # the folder of one that has torch

    def run(self, *argv, code=0, env=None):
        given = {name: path(value) if isinstance(value, Path) else value for name, value in (env or {}).items()}
        words = [tool("wine"), *(path(each) if isinstance(each, Path) else each for each in argv)]
        done = subprocess.run(words, input=b"", capture_output=True, env=self._variables() | given, timeout=900)
        ran = Ran(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))
        assert ran.code == code and "Traceback" not in ran.said, ran.said
        return ran

    def control(self, program, *words):
        """With no pipes, which Wine's own services would hold open."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run([tool(program), *words], env=self._variables(), timeout=300, **quiet)

    def complete(self):
        """uv needs a function of Windows 10 that Wine 8 lacks."""
        dll = self.prefix / "drive_c/windows/system32/bcryptprimitives.dll"
        code = 'extern "C" char SystemFunction036(void*, unsigned);\n'
        code += 'extern "C" __declspec(dllexport) int ProcessPrng(void* to, unsigned n)'
        code += "{ return SystemFunction036(to, n); }"
        if not dll.exists():
            argv = [tool("x86_64-w64-mingw32-g++-posix"), "-shared", "-static", "-xc++", "-", "-o", dll]
            subprocess.run(argv, input=code.encode(), check=True)

    def _variables(self):
        env = {
            name: value for name, value in os.environ.items() if name in _ADDRESSES or not name.startswith(_UNIX_PATHS)
        }
        env |= {"PIP_CERT": path(os.environ["PIP_CERT"])} if "PIP_CERT" in os.environ else {}
        env |= {"SSL_CERT_FILE": path(os.environ["SSL_CERT_FILE"])} if "SSL_CERT_FILE" in os.environ else {}
        env |= {"WINEPREFIX": str(self.prefix), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
        return env | {"WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe="}  # or it offers them, and waits on a crash


def python_with_torch():
    folder = envs.KEPT / "envs/windows"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            solving = rattler.solve(
                [read_settings(os.environ).channel],
                ["python=3.11"],
                platforms=["win-64", "noarch"],
                virtual_packages=[_windows_10()],
            )
            records = asyncio.run(solving)
            records = [each for each in records if each.subdir == "win-64"]
            asyncio.run(rattler.install(records, folder, platform=rattler.Subdir("win-64"), show_progress=False))
            # NumPy 2 calls a function that Wine 8's C runtime lacks.
            wheels_for_windows(
                "install", "--no-compile", "--target", folder / "Lib/site-packages", "torch==2.5.1", "numpy<2"
            )
            (folder / "complete").touch()
    return folder


def _windows_10():
    return rattler.GenericVirtualPackage(rattler.PackageName("__win"), rattler.Version("10"), BuildString("0"))


def wheels_for_windows(*words):
    """uv, because pip would take the requirements that hold for this machine."""
    flags = ["--python-platform", "windows", "--python-version", "3.11", "--only-binary", ":all:", "--quiet"]
    done = subprocess.run([sys.executable, "-m", "uv", "pip", *words, *flags], capture_output=True, text=True)
    if done.returncode:
        lacking(f"wheels for Windows: {done.stderr[-500:]}")


def own_wheel(folder):
    shutil.copytree(ROOT, folder / "checkout", ignore=shutil.ignore_patterns(".*", "tests", "*.egg-info"))
    words = ["wheel", "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, folder / "checkout"]
    subprocess.run([sys.executable, "-m", "pip", *words], check=True)
    return next(folder.glob("*.whl"))


def embedded_python(windows, folder):
    """As ComfyUI's portable build has it: isolated, and with no headers. Its torch says that it has CUDA 11.8."""
    left_out = shutil.ignore_patterns("libs", "conda-meta", "__pycache__")
    shutil.copytree(windows.python, folder, ignore=left_out, copy_function=_link_or_copy)
    shutil.rmtree(folder / "include")
    changes = {
        "version.py": "cuda = '11.8'",
        "cuda/__init__.py": "_is_compiled, is_available = lambda: True, lambda: False",
    }
    for name, line in changes.items():
        text = (file := folder / "Lib/site-packages/torch" / name).read_text()
        file.unlink()
        file.write_text(f"{text}\n{line}\n")
    return write(folder, {"python311._pth": "Lib\nDLLs\n.\nimport site\n"})


def mirror_python(windows, server):
    """A conda channel on the loopback server, with the real package of this Python. Returns its address."""
    record = json.loads(next(windows.python.glob("conda-meta/python-3*.json")).read_text())
    settings, kept = read_settings(os.environ), context(envs.KEPT / "home")
    package = downloads.cached_download(record["url"], record["fn"], record["sha256"], kept, settings.access)
    entry = {key: record[key] for key in ("name", "version", "build", "build_number", "sha256", "size", "subdir")}
    listing = {"info": {"subdir": "win-64"}, "packages.conda": {record["fn"]: entry | {"depends": []}}}
    write(server.folder / "channel", {"noarch/repodata.json": "{}", "win-64/repodata.json": json.dumps(listing)})
    shutil.copy(package, server.folder / "channel/win-64" / record["fn"])
    return f"{server.url}/channel"


def _link_or_copy(source, destination):
    (os.link if os.stat(source).st_dev == os.stat(os.path.dirname(destination)).st_dev else shutil.copy)(
        source, destination
    )


_TOOL = """import json, os, re, sys
name, argv = {name!r}, sys.argv[1:]
if not argv or argv[0] in ("-V", "--version") or name == "vswhere":
    print({says!r})
for unit in (each for each in argv if each.endswith(".cu")):
    if ", uint " in open(unit).read() and "posix_types.h" not in open(unit).read():
        sys.exit(unit + '(4): error: identifier "uint" is undefined')
outputs = re.findall(r"(?:/Fo|/OUT:|-o\\n)(.+)", "\\n".join(argv))
for each in outputs:
    open(each, "w").close()
sought = (("INCLUDE", "Python.h"), ("LIB", "python311.lib"))
finds = [f for v, f in sought if any(os.path.exists(d + "/" + f) for d in os.environ.get(v, "").split(";"))]
if outputs or "-c" in argv or name == "vswhere":
    module = outputs and os.path.basename(outputs[0]).split(".")[0]
    call = dict(argv=argv, finds=finds, module=module, set_by_vcvars=os.environ.get("SET_BY_VCVARS"))
    open({calls!r} + "/%s-%020d-%d" % (name, __import__("time").time_ns(), os.getpid()), "w").write(json.dumps(call))
"""


def toolchain(windows, folder):
    """Visual Studio and a toolkit in their real layouts. Returns their variables, and a reader of each tool's calls."""
    studio, cuda, calls = (
        folder / "Visual Studio Preview",
        folder / "cuda",
        write(folder, {"calls/.keep": ""}) / "calls",
    )
    programs = studio / "VC/Tools/MSVC/14.38.33130/bin/Hostx64/x64"
    tools = {
        programs / "cl.exe": "Microsoft (R) C/C++ Optimizing Compiler Version 19.38.33130 for x64",
        programs / "link.exe": "",
        cuda / "bin/nvcc.exe": mirrors.BANNER,
        windows.prefix / "drive_c/Program Files (x86)/Microsoft Visual Studio/Installer/vswhere.exe": path(studio),
    }
    for file, says in tools.items():
        code = _TOOL.format(name=file.stem, says=says, calls=path(calls))
        write(file.parent, {file.name: mirrors.windows_program(path(windows.python / "python.exe"), code)})
    lines = [
        f"set PATH={path(programs)};%PATH%",
        f"set INCLUDE={path(studio)}",
        "set SET_BY_VCVARS=%WORD%",
        "exit /b 0",
    ]
    write(studio, {"VC/Auxiliary/Build/vcvarsall.bat": "".join(f"@{line}\r\n" for line in lines)})
    write(cuda, {f"include/{name}": "" for name in standins.HEADERS})
    write(cuda, {f"lib/x64/{name}.lib": "" for name in ("cudart", "cublas", "cublasLt", "cusparse")})
    variables = {"CUDA_HOME": cuda, "WORD": "工具"}
    return variables, lambda name: [json.loads(each.read_text()) for each in sorted(calls.glob(f"{name}-*"))]


def undefined_in(source):
    """The functions of cuBLAS that a unit needs, by the real nvcc and the real headers."""
    headers = envs.site_of(envs.stack("cuda13")) / "nvidia/cu13/include"
    subprocess.run([tool("nvcc"), f"-I{headers}", "-c", source, "-o", made := source.with_suffix(".o")], check=True)
    return re.findall(r"cublas\w+", subprocess.check_output(["nm", "--undefined-only", made], text=True))


def cublas_dll():
    """From NVIDIA's own wheel for Windows, which has no import library. It is read without the rest of that."""
    if not (kept := envs.KEPT / "cublas64_13.dll").exists():
        releases = wheels_of("nvidia-cublas", "win_amd64")
        ((_, text),) = members(releases[min(each for each in releases if each.major == 13)], kept.name)
        files.write(kept, text.encode("latin-1"))
    return kept.read_bytes()
