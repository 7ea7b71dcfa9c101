# The environment that every rule declares, for `snakemake --sdm conda`. A test keeps it equal to the pins.
channels:
  - conda-forge
dependencies:
  - python=3.15
  - pip
  - pip:
      - filelock==4.7.0
      - huggingface-hub==2.10.0
      - itables==2.9.2
      - jaxtyping==0.3.11
      - matplotlib==3.11.2
      - numpy==2.6.0
      - pandas==3.1.2
      - psutil==7.2.2
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - safetensors==0.8.0
      - scipy==1.18.1
      - seaborn==0.13.2
      - snakemake==9.27.2
      - torch==2.16.0
      - transformer-lens==4.5.0
      - transformers==5.23.0
