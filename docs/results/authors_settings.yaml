# On top of full_settings.yaml: the authors' belief-consistent words. The file is in their repository, under dataset/.
syllogism:
  terms: { consistent: belief-consistent.csv }
