# New tasks of detour, and PushT from pixels, whose data lies beside the project.
set:
  adaptations: []
grid:
  seeds: [0, 1, 2]
cells:
  - {suite: detour, adaptations: [none, match, finetune], evaluate.episodes: 20}
  - {suite: pusht, data.source: ../pusht, vision.cameras: [img], suites.pusht.ignored_dims: [2, 3, 4]}
