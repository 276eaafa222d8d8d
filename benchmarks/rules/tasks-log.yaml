rules:
  - name: tasks
    match: {type: job}
    group_by: [entity, tags.task_name]
    window: 60s
    condition: count() == 0 && tags.stage != 'finished'
inputs:
  - name: log
    pattern: '^message e:(?P<entity>\S+) t:type=(?P<type>\S+) \S+ t:task_name=(?P<task_name>\S+) t:stage=(?P<stage>\S+) .* ms:(?P<time>\d+)'
