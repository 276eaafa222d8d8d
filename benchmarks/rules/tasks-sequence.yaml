rules:
  - name: tasks
    match: {type: job}
    group_by: [entity, tags.task_name]
    sequence: [tags.stage == 'started', {when: tags.stage == 'finished', within: 60s}]
