test('snapshot_reader',
     executable('test_snapshot_reader', 'test_snapshot_reader.c', 'input.c',
                link_with: berth_shared, dependencies: [support, snapshot_reader]),
     env: {'BERTH_TEST_DATA': meson.project_source_root() / 'tests'}, depends: simulator,
     timeout: 600)
