from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.tasks.graph_file import write_graph
    from deduction_lab.tables import read_table

    write_graph(
        read_table(snakemake.input.edges), read_table(snakemake.input.edge_circuit), snakemake.output[0]
    )
