#!/usr/bin/env python3
"""Usage: packaging/sbom.py SBOM LICENSES

Writes the crates that are linked into the released programs as CycloneDX, and their licences as text.
"""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CONTROLLER_TARGETS = re.findall(
    r"^ +\[\w+\]=(\S+)$", (ROOT / "packaging/cross").read_text(), re.MULTILINE
)
PROGRAMS = {
    "pvehatch-agent": ["x86_64-unknown-linux-gnu"],
    "pvehatch": CONTROLLER_TARGETS,
    "terraform-provider-pvehatch": CONTROLLER_TARGETS,
}
# xz's COPYING.GPLv2 and the like cover its scripts, and not the library.
NOTICE = re.compile(r"licen[cs]e|copying(?!\.l?gpl)|notice", re.IGNORECASE)

Crate = tuple[str, str]


def cargo(*args: str) -> str:
    return subprocess.check_output(["cargo", *args, "--locked"], cwd=ROOT, text=True)


def linked_crates() -> dict[Crate, set[Crate]]:
    """Each crate, with those that it uses. `cargo metadata` would add the tests' features."""
    graph: dict[Crate, set[Crate]] = {}
    for program, targets in PROGRAMS.items():
        options = [f"--target={target}" for target in targets]
        options += ["--edges=normal,no-proc-macro", "--prefix=depth", "--color=never"]
        tree = cargo("tree", f"--package={program}", *options)
        path: list[Crate] = []
        for depth, name, version in re.findall(r"(?m)^(\d+)(\S+) v(\S+)", tree):
            path[int(depth) :] = [(name, version)]
            graph.setdefault(path[-1], set())
            if len(path) > 1:
                graph[path[-2]].add(path[-1])
    return dict(sorted(graph.items()))


def reference(crate: Crate) -> str:
    return "@".join(crate)


def component(package: dict[str, Any], checksum: str | None) -> dict[str, Any]:
    name, version = package["name"], package["version"]
    entry = {
        "type": "application" if name in PROGRAMS else "library",
        "bom-ref": reference((name, version)),
        "name": name,
        "version": version,
    }
    if package["license"]:
        # Older crates write a slash for OR.
        entry["licenses"] = [
            {"expression": re.sub(" */ *", " OR ", package["license"])}
        ]
    # Only a crate from crates.io has one. The project's own names may be a stranger's there.
    if checksum:
        entry["purl"] = f"pkg:cargo/{name}@{version.replace('+', '%2B')}"
        entry["hashes"] = [{"alg": "SHA-256", "content": checksum}]
    return entry


def licenses(packages: list[dict[str, Any]]) -> str:
    """Each text once, under the crates that have it. Bundled C libraries have theirs in subfolders."""
    users: dict[str, dict[str, None]] = {}
    for package in packages:
        files = sorted(Path(package["manifest_path"]).parent.rglob("*"))
        texts = [
            file.read_text(errors="replace").strip()
            for file in files
            if file.is_file() and NOTICE.match(file.name)
        ]
        for text in texts or [f"Licensed under {package['license']}."]:
            users.setdefault(text, {})[f"{package['name']} {package['version']}"] = None
    return "".join(
        f"{'=' * 80}\n{', '.join(names)}\n\n{text}\n\n" for text, names in users.items()
    )


def main(sbom: str, notices: str) -> None:
    graph = linked_crates()
    metadata = json.loads(cargo("metadata", "--format-version=1"))
    packages = {(it["name"], it["version"]): it for it in metadata["packages"]}
    locked = tomllib.loads((ROOT / "Cargo.lock").read_text())["package"]
    checksums = {(it["name"], it["version"]): it.get("checksum") for it in locked}

    programs = [crate for crate in graph if crate[0] in PROGRAMS]
    release = {"type": "application", "name": "pvehatch", "version": programs[0][1]}
    edges = {"release": set(programs)} | {reference(it): graph[it] for it in graph}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": release | {"bom-ref": "release"}},
        "components": [component(packages[it], checksums[it]) for it in graph],
        "dependencies": [
            {"ref": user, "dependsOn": sorted(map(reference, used))}
            for user, used in edges.items()
        ],
    }
    Path(sbom).write_text(json.dumps(document, indent=1) + "\n")
    others = [packages[it] for it in graph if checksums[it]]
    Path(notices).write_text(licenses(others), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
