usage:
  mandatory-flags:
    desc: The workflow imports its Python package; first run `pip install git+<this repository's URL>`.
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: true
