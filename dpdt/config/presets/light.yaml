# For many unlike tasks on a CPU: a small random transformer.
prompt_len: 4
model.pretrained: false
model.blocks: 1
model.heads: 4
model.width: 96
model.fourier_features: 64
train.teacher_steps: 1500
train.student_steps: 1500
batch.tasks: 10
student.lr_io: 0.002
adapt.finetune.steps: 600
adapt.finetune.windows: 64
adapt.finetune.lr_io: 0.001
