# The tests add the folders of tiny random models.
syllogism:
  sweep_prompts: 12
  letter_triples: 2
  schemes: [AAA-1, IAI-4]
  random_circuits: 2
  stability: { seeds: 2 }
circuit_search:
  receivers: 2
  random_circuits: 2
tasks:
  ioi: null
  greater_than: null
