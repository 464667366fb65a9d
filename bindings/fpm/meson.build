python.extension_module(
  'fpm_decoder',
  'fpm_decoder.pyx',
  cython_args: get_option('werror') ? ['-Werror'] : [],
  subdir: 'routelet/_engine',
  install: true,
)
