# Maintenance of the store. Each of these rules reports in its log.


rule unused:
    """List the stored results that neither these settings nor any preset's directory use."""
    log:
        f"{LOGS}/unused.log",
    localrule: True
    conda:
        ENV
    params:
        required_keys=list_required_keys,
        removes=False,
    script:
        "../scripts/list_unused.py"


use rule unused as remove_unused with:
    """Delete the results that `unused` has listed, if they are still unused."""
    log:
        f"{LOGS}/remove_unused.log",
    params:
        removes=True,


rule recompute:
    """Compute the result that the setting `recompute` names again, and compare it with the stored one."""
    input:
        get_recomputed_file,
    log:
        f"{LOGS}/recompute.log",
    localrule: True
    conda:
        ENV
    script:
        "../scripts/compare_recomputed.py"
