"""Write docs/reference.md from the docstrings. Run it after changing a public one.

Usage: python tools/write_reference.py
"""

import re
import textwrap
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference.md"
INTRODUCTION = """\
# Python reference

This page describes everything that a program can use after `import deep2live`. The
[glossary](glossary.md) explains its terms. There are worked examples of
[plotting responses](tutorial.md#6-plot-the-responses), [reading a session](reprocessing.md#python),
[acting on each image](experiments.md#closed-loops-in-python) or [frame](cells.md#during-a-run), and
[giving a stimulus](synchronisation.md#outputs).

A name that ends in `_s`, `_ms`, `_um` or `_px` is in seconds, milliseconds, micrometres or pixels.
`Array` is any numpy array, `Floats` is one of float32, and `Counts` is one of uint16. A class whose
heading lacks `deep2live.` is one that you are given, and do not make yourself.

<!-- tools/write_reference.py writes this page from the docstrings. Edit those. -->"""

# Each section's functions and classes, with the methods and properties that users may rely on.
SECTIONS = {
    "Running the microscope": {
        "live": "",
        "imaging.run.Run": """__iter__ subscribe wait stop record stop_recording mark find_cells
            subscribe_to_frames set_power pulse set_output jog status state running recording
            time_s latest events sessions volume error warning journal""",
        "imaging.follower.LiveImage": "",
        "imaging.live_cells.FrameSample": "",
        "imaging.status.Status": "",
        "imaging.session_images.Volume": "",
        "Roi": "polygon around",
        "Pulse": "",
    },
    "Reading a recording": {
        "open_session": "",
        "storage.session.Session": """burst image uncertainty record frame_at raw reconstruction
            frame_times_s burst_times_s exposure_s stage_um laser_powers image_log support verdicts
            flagged calibration leftover""",
        "storage.session_format.BurstRecord": "",
        "storage.session_format.ImageLog": "",
        "read_annotations": "",
        "storage.annotations.Annotations": "",
        "storage.annotations.Event": "",
        "measurements": "",
        "storage.annotations.Measurements": "",
        "df_over_f": "",
    },
    "Cells and their traces": {
        "analyse": "",
        "open_analysis": "",
        "Analysis": """mean regions times_s fluorescence df_over_f unsmoothed resting noise
            smoothing_frames spike_frames shifts_px read""",
        "storage.analysis_folder.AnalysisInfo": "",
    },
    "De-scattering your own arrays": {
        "Reconstructor": "__call__ detailed",
        "Reconstruction": "supported relative_error",
        "Trust": "label advice",
        "VolumeReconstructor": "__call__ detailed",
        "reconstruction.volume.reconstructor.DescatteredStack": "",
    },
    "Calibrations": {
        "load_calibration": "",
        "save_calibration": "",
        "Calibration": "from_stacks count shape on_level",
    },
    "Errors": {"Deep2LiveError": ""},
}
_CALLS = {"__call__": "{owner}({parameters})", "__iter__": "for image in {owner}"}


def load_package():
    return griffe.load("deep2live", search_paths=[ROOT], docstring_parser="google")


def find(package, path):
    found = package[path]
    return found.final_target if found.is_alias else found


def parameters_of(thing):
    """Those that a user gives. A class that states no `Args` is described by its attributes."""
    if thing.is_attribute or (thing.is_class and not entries_of(thing, "parameters")):
        return []
    return [each for each in thing.parameters if each.name not in ("self", "cls")]


def entries_of(thing, kind):
    sections = thing.docstring.parsed if thing.docstring else []
    return [entry for section in sections if section.kind == kind for entry in section.value]


def one_line(text):
    return " ".join(str(text).split())


def code(value):
    return "" if value is None else f"`{value}`".replace("|", r"\|")


def table(headings, rows):
    lines = [f"| {' | '.join(map(one_line, row))} |" for row in [headings, *rows]]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def default_of(thing, name):
    """With a named constant's value in its place."""
    if thing.parameters[name].kind is griffe.ParameterKind.var_keyword:
        return None
    default = thing.parameters[name].default
    if isinstance(default, griffe.ExprName):
        return thing.modules_collection[default.canonical_path].value
    return "(do nothing)" if isinstance(default, griffe.ExprLambda) else default


def body(thing):
    """The docstring's sections as Markdown paragraphs and tables."""
    for section in thing.docstring.parsed:
        entries = section.value
        if section.kind == "text":
            yield entries
        elif section.kind == "parameters":
            rows = [
                (code(e.name), code(e.annotation), code(default_of(thing, e.name)), e.description)
                for e in entries
            ]
            yield table(["Parameter", "Type", "Default", "Meaning"], rows)
        elif section.kind == "attributes":
            yield table(["Attribute", "Meaning"], [(code(e.name), e.description) for e in entries])
        elif section.kind == "raises":
            yield from (f"**Raises** `{e.annotation}`. {e.description}" for e in entries)
        else:  # what it returns or yields, whose every line griffe takes for an entry
            yield "**Gives:** " + "\n".join(entry.description for entry in entries)


def signature(thing):
    names = []
    for each in parameters_of(thing):
        if each.kind is griffe.ParameterKind.keyword_only and "*" not in names:
            names.append("*")
        stars = "**" if each.kind is griffe.ParameterKind.var_keyword else ""
        names.append(stars + each.name)
    return ", ".join(names)


def describe(package, path, member_names):
    thing = find(package, path)
    title = f"deep2live.{path}" if "." not in path else thing.name
    yield f"### {title}"
    if parameters_of(thing):
        call = textwrap.fill(f"{title}({signature(thing)})", 100, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield from body(thing)
    members = [thing[name] for name in member_names.split()]
    if properties := [member for member in members if member.is_attribute]:
        yield table(
            ["Property", "Meaning"], [(code(p.name), p.docstring.value) for p in properties]
        )
    instance = re.sub(r"(?<!^)(?=[A-Z])", "_", thing.name).lower()
    for method in (member for member in members if member.is_function):
        owner = thing.name if "classmethod" in method.labels else instance
        form = _CALLS.get(method.name, "{owner}.{name}({parameters})")
        yield f"#### `{form.format(owner=owner, name=method.name, parameters=signature(method))}`"
        yield from body(method)


def page(package):
    contents, blocks = [], []
    for heading, entries in SECTIONS.items():
        blocks.append(f"## {heading}")
        links = []
        for path, member_names in entries.items():
            blocks += describe(package, path, member_names)
            name = path.rpartition(".")[2]
            links.append(f"[{name}](#{'' if '.' in path else 'deep2live'}{name.lower()})")
        contents.append((heading, ", ".join(links)))
    return "\n\n".join([INTRODUCTION, table(["Topic", "Names"], contents), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(load_package()), "utf-8", newline="\n")
