from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.reporting.pages import circuit, report

    path, page, inputs = snakemake.output[0], snakemake.params.page, snakemake.input
    contents = page["preset"], page["command"], page["exhibits"]
    match snakemake.params.kind:
        case "task":
            circuit.write_task_page(path, *contents)
        case "models":
            circuit.write_models_page(path, *contents, page["links"])
        case "syllogism":
            circuit.write_syllogism_page(path, *contents)
        case "report":
            report.write_report(path, inputs.scorecard, *contents, page["links"], shipped=inputs.shipped)
