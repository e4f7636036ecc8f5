from alterscope_services.orchestrator.search.strategies import sample

minimal = sample
