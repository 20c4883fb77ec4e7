target_sources(kiln_core PRIVATE
  activations.c affine_map.c broadcasts.c cascade.c channel_picks.c fold.c gates.c global_pool.c identities.c
  idle_taps.c layer_norm.c nan_guard.c optimize.c padding.c products.c residuals.c rewrite.c shuffles.c
  strides.c transposes.c views.c)
