rules:
  - name: tasks
    match: {type: job}
    group_by: [entity, tags.task_name]
    job: {every: 5m, max_runtime: 60s}
