# People's demonstrations, after `dpdt preset robot`. The three datasets lie beside the project.
set:
  adaptations: []
grid:
  seeds: [0, 1, 2]
cells:
  - {suite: pusht, data.source: ../pusht}
  - {suite: pusht, data.source: ../pusht, model.head: mean_squared, model.chunk: 1, model.execute: 1}
  - {suite: door, data.source: ../door}
  - {suite: custom, data.source: ../so101}
  - {suite: detour, adaptations: [none, match, finetune], evaluate.episodes: 20}
  - {suite: pusht, data.source: ../pusht, vision.cameras: [img], suites.pusht.ignored_dims: [2, 3, 4]}
