# One of the five services. The base names and labels a copy for each.
resources: [service.yaml]
