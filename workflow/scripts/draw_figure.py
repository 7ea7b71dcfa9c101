from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from importlib import import_module
    from pathlib import Path

    from deduction_lab.reporting.figures import theme
    from deduction_lab.tables import read_table

    code, style = Path(snakemake.input.code), snakemake.params.style
    theme.use_style(style.width)  # Before the import, since modules create legend handles.
    module = import_module(f"deduction_lab.reporting.figures.{code.parent.name}.{code.stem}")
    panels = {
        name: path for name, path in snakemake.input.items() if name not in ("code", "script", "shipped")
    }
    drawing = module.draw_figure({name: read_table(path) for name, path in panels.items()})
    theme.save_figure(drawing, snakemake.params.preset, *snakemake.output, settings=style)
