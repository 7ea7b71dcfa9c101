"""Renders templates to files. A page embeds its data, scripts and libraries, and may load nothing else."""

import gzip
import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

_PACKAGE = "deduction_lab.reporting.pages"
# ITables ships DataTables, which sorts and searches tables.
_DATATABLES_SCRIPT, _DATATABLES_STYLE = ("itables", "html/dt_bundle.js"), ("itables", "html/dt_bundle.css")


def _read_resource(package: str, path: str) -> str:
    return files(package).joinpath(path).read_text(encoding="utf-8")


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if pd.isna(value):
        return ""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def _encode_base64(content: bytes) -> str:
    return b64encode(content).decode()


def _encode_payload(value: object) -> str:
    """Return `value` as gzipped JSON in Base64, which is inert in HTML. `readPayload` in page.js decodes it."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return _encode_base64(gzip.compress(text.encode(), compresslevel=6, mtime=0))


def write_template(path: str, template: str, **fields: object) -> None:
    """Render the file `template` of templates/ with `fields`, and write it to `path`. HTML templates escape text."""
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_cell": _format_cell,
        "encode_base64": _encode_base64,
        "encode_payload": _encode_payload,
    }
    Path(path).write_text(environment.get_template(template).render(**fields), encoding="utf-8")


def write_page(
    path: str,
    template: str,
    scripts: Sequence[str],
    charts: Mapping[str, object] | None = None,
    **fields: object,
) -> None:
    """Write the HTML `template` to `path` as one offline file, with `fields` as its variables.

    `scripts` names files of scripts/, which run as one module between tables.js and views.js.
    `charts` is the data that charts.js reads.
    """
    names = ("page", "figures", "tables", *scripts, "views")
    script = "\n".join(_read_resource(_PACKAGE, f"scripts/{name}.js") for name in names)
    payloads: dict[str, object] = {"datatables": _read_resource(*_DATATABLES_SCRIPT)}
    if charts:
        payloads["charts"] = charts
    write_template(
        path,
        template,
        script=script,
        script_digest=_encode_base64(sha256(script.encode()).digest()),
        style=_read_resource(*_DATATABLES_STYLE) + _read_resource(_PACKAGE, "templates/page.css"),
        payloads=payloads,
        charts=charts,
        **fields,
    )
