doxygen = find_program('doxygen', required: get_option('docs'))
if doxygen.found()
  doxyfile = configure_file(
    input: 'Doxyfile.in',
    output: 'Doxyfile',
    configuration: {
      'VERSION': meson.project_version(),
      'INCLUDE': meson.project_source_root() / 'include',
      'OUTPUT': meson.current_build_dir(),
    },
  )
  alias_target('docs', custom_target('reference', input: [doxyfile, public_headers], output: 'html',
                                     command: [doxygen, '@INPUT0@']))
endif
