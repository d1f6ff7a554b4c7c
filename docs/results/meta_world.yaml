# Sentences on Meta-World. Expert data is cloned whole.
grid:
  seeds: [0, 1, 2]
set:
  evaluate.own_prompt: false
cells:
  - {suite: ml45, train.use_rewards: false, plugins: tools/reworded, adaptations: [none, describe, reworded, finetune]}
  - {suite: ml10, train.use_rewards: false, adaptations: [none, describe, finetune]}
