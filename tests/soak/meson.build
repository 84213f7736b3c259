soak = executable(
  'soak', 'contents.c', 'operations.c', 'overseer.c', 'process.c',
  link_with: [berth_shared, berth_core],
  dependencies: support,
)
test('soak', soak, depends: simulator, timeout: 600)
