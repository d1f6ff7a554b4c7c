# The defaults. It holds every key that any preset sets, and the others only what differs from it.
recipe: auto
prompt_len: auto
model.pretrained: auto
model.blocks: auto
model.heads: auto
model.width: auto
train.teacher_steps: auto
train.student_steps: auto
student.lr_io: auto
adapt.finetune.steps: auto
adapt.finetune.windows: auto
adapt.finetune.lr_io: auto
model.context: auto
model.io_hidden: auto
model.head: auto
model.chunk: auto
model.execute: auto
model.blend: auto
model.relative_actions: auto
model.state_change: auto
model.memory: auto
model.temperature: auto
batch.tasks: auto
batch.windows: auto
batch.state_noise: auto
batch.input_noise: auto
max_steps: null
data.episodes: 20
data.expert_steps: 3000000
model.past_actions: false
rewards.reward_steps: 1500
rewards.dynamics_steps: 12000
rewards.coach_steps: 700
teachers.lr: 0.01
teachers.lr_io: 0.003
student.lr_shared: 0.003
student.lr_factors: 0.01
adapt.align.steps: 5
adapt.chain.steps: 250
adapt.scratch.minutes: 10
adapt.explore.episodes: 10
adapt.finetune.episodes: 5
evaluate.episodes: auto
suites.cheetah_vel.evidence_curve: [1, 5]
suites.ml10.evidence_curve: [1, 5]
suites.ml45.evidence_curve: [1, 5]
