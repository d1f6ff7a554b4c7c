# New tasks of detour.
set:
  adaptations: []
grid:
  seeds: [0, 1, 2]
cells:
  - {suite: detour, adaptations: [none, match, finetune], evaluate.episodes: 20}
