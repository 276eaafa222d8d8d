rules:
  - name: tasks
    match: {type: job}
    group_by: [entity, tags.task_name]
    window: 5m
    pattern: [tags.stage == 'started', {not: tags.stage == 'finished'}, tags.stage == 'started']
