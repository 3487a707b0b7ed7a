format: 1
skill: files.read
# What router.toml gives its caller.
caller:
  inject: {allowed_root: notes}

scenarios:
  - name: reads a note
    arguments: {path: welcome.txt}
    expect: {contains: Welcome.}
  - name: says when there is no such note
    arguments: {path: missing.txt}
    expect: {error: not_found}
  - name: stays inside the root
    arguments: {path: ../router.toml}
    expect: {error: permission_denied}
  - name: lists the top folder
    skill: files.list
    expect: {result: [welcome.txt]}
  - name: says when there is no such folder
    skill: files.list
    arguments: {path: missing}
    expect: {error: not_found}

selection:
  - say: Show me the text of the file welcome.txt.
    expect: {arguments: {path: welcome.txt}}
  - say: List the names in the top folder.
    expect: {skill: files.list}
