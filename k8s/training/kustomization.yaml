namespace: alterscope
resources: [job.yaml]
components: [../restricted]
