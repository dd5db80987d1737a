// M1, non-centred, with one vectorised likelihood statement for each session.
data {
  int people, trials;
  array[people, 2, trials] int state, action, reward, answered;
  matrix[people, 2] drugs;
}
parameters {
  row_vector[6] mean;
  vector<lower=0>[6] sd;
  cholesky_factor_corr[6] root;
  matrix[2, 3] shift;
  matrix[people, 6] z;
}
model {
  matrix[people, 6] latent = rep_matrix(mean, people) + z * diag_pre_multiply(sd, root)';
  matrix[people, 3] baseline = latent[:, {1, 3, 5}];
  matrix[people, 3] change = latent[:, {2, 4, 6}] + drugs * shift;
  mean ~ std_normal();
  sd ~ std_normal();
  root ~ lkj_corr_cholesky(2);
  to_vector(shift) ~ normal(0, 1.5);
  to_vector(z) ~ std_normal();
  for (i in 1:people) {
    for (session in 1:2) {
      row_vector[3] own = session == 1 ? baseline[i] : baseline[i] + change[i];
      real weight = Phi(own[1]), keep = 1 - Phi(own[2]);
      int count = sum(answered[i, session]);
      matrix[2, 2] model_free = rep_matrix(0, 2, 2);
      array[2] int planets = {0, 0}, visited = {0, 0};
      vector[count] based, free;
      for (t in 1:count) {
        int s = state[i, session, t] + 1, a = action[i, session, t] + 1;
        based[t] = visited[s] * (planets[2] - planets[1]);
        free[t] = model_free[s, 2] - model_free[s, 1];
        model_free *= keep;
        model_free[s, a] = reward[i, session, t];
        planets[a] = reward[i, session, t];
        visited[s] = 1;
      }
      action[i, session, 1:count]
        ~ bernoulli_logit(exp(own[3]) * (weight * based + (1 - weight) * free));
    }
  }
}
