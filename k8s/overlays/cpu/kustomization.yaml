resources: [../../base]
images:
  - {name: alterscope, newTag: 0.1.0-cpu}
